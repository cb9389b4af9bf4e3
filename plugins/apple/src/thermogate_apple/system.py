"""The macOS calls, by ctypes. Each prototype is that of the header named beside it."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_long, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

_FOUNDATION = "/System/Library/Frameworks/Foundation.framework/Foundation"
_DELIVER_IMMEDIATELY = 4
# CFNotificationCallback: center, observer, name, object, user info.
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_void_p, c_void_p)


def find_symbol(name: str) -> int:
    """A symbol's address, in Foundation or in the libraries that it brings, libSystem included."""
    return ctypes.addressof(c_void_p.in_dll(_foundation(), name))


@functools.cache
def _foundation() -> ctypes.CDLL:
    return ctypes.CDLL(_FOUNDATION)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)(find_symbol(name))


class System:
    """Raw answers. Each is `None` where its call fails."""

    def __init__(self) -> None:
        # objc/runtime.h and objc/message.h. objc_msgSend takes the prototype of each method.
        selector = _function("sel_registerName", c_void_p, c_char_p)
        kind = _function("objc_getClass", c_void_p, c_char_p)(b"NSProcessInfo")
        for_object = _function("objc_msgSend", c_void_p, c_void_p, c_void_p)
        self._process_info = for_object(kind, selector(b"processInfo"))
        self._thermal_state = selector(b"thermalState")
        self._for_integer = _function("objc_msgSend", c_long, c_void_p, c_void_p)

        # notify.h. The key is the exported one, since a misspelt key reads 0 for ever.
        key = c_char_p.from_address(find_symbol("kOSThermalNotificationPressureLevelName")).value
        register = _function("notify_register_check", c_uint32, c_char_p, POINTER(c_int))
        token = c_int()
        self._token = None if register(key, byref(token)) else token.value
        self._get_state = _function("notify_get_state", c_uint32, c_int, POINTER(c_uint64))

        # sys/sysctl.h
        self._sysctl = _function(
            "sysctlbyname", c_int, c_char_p, c_void_p, POINTER(c_size_t), c_void_p, c_size_t
        )
        self._callbacks: list[object] = []

    def thermal_state(self) -> int | None:
        if not self._process_info:  # A message to nil answers 0, which would read as nominal.
            return None
        return int(self._for_integer(self._process_info, self._thermal_state))

    def thermal_pressure_level(self) -> int | None:
        level = c_uint64()
        if self._token is None or self._get_state(self._token, byref(level)):
            return None
        return level.value

    def memory_pressure_level(self) -> int | None:
        level = c_uint32()
        size = c_size_t(ctypes.sizeof(level))
        if self._sysctl(b"kern.memorystatus_vm_pressure_level", byref(level), byref(size), None, 0):
            return None
        return level.value

    def on_thermal_change(self, notify: Callable[[], None]) -> Callable[[], None]:
        """Subscribe to NSProcessInfo's notification. Returns the function that unsubscribes.

        It is posted on a global dispatch queue, so it needs no run loop. The local
        CFNotificationCenter is Foundation's default one, and takes a plain C callback.
        """
        self.thermal_state()  # Nothing is posted until the state has been asked for once.
        name = c_void_p.from_address(find_symbol("NSProcessInfoThermalStateDidChangeNotification"))
        center = _function("CFNotificationCenterGetLocalCenter", c_void_p)()
        callback = _Callback(lambda *_: notify())
        self._callbacks.append(callback)  # Kept even after unsubscribing: one may be in flight.
        observer = ctypes.cast(callback, c_void_p)
        add = _function(
            "CFNotificationCenterAddObserver",
            *(None, c_void_p, c_void_p, _Callback, c_void_p, c_void_p, c_long),
        )
        add(center, observer, callback, name, None, _DELIVER_IMMEDIATELY)
        remove = _function("CFNotificationCenterRemoveEveryObserver", None, c_void_p, c_void_p)
        return lambda: remove(center, observer)

    def close(self) -> None:
        if self._token is not None:
            _function("notify_cancel", c_uint32, c_int)(self._token)
            self._token = None
