"""ctypes bindings for macOS. Each prototype follows the header that is named beside it."""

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
    """The address of a symbol in Foundation, or in a library that it loads, such as libSystem."""
    return ctypes.addressof(c_void_p.in_dll(_foundation(), name))


@functools.cache
def _foundation() -> ctypes.CDLL:
    return ctypes.CDLL(_FOUNDATION)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)(find_symbol(name))


class System:
    """Raw values from macOS. Each method returns `None` if its system call fails."""

    def __init__(self) -> None:
        # objc/runtime.h and objc/message.h. objc_msgSend takes the prototype of each method.
        selector = _function("sel_registerName", c_void_p, c_char_p)
        kind = _function("objc_getClass", c_void_p, c_char_p)(b"NSProcessInfo")
        send_for_object = _function("objc_msgSend", c_void_p, c_void_p, c_void_p)
        self._process_info = send_for_object(kind, selector(b"processInfo"))
        self._thermal_state = selector(b"thermalState")
        self._send_for_integer = _function("objc_msgSend", c_long, c_void_p, c_void_p)

        # notify.h. Use the exported key, because a misspelt one would silently read as 0.
        key = c_char_p.from_address(find_symbol("kOSThermalNotificationPressureLevelName")).value
        register = _function("notify_register_check", c_uint32, c_char_p, POINTER(c_int))
        token = c_int()
        status = register(key, byref(token))
        self._token = token.value if status == 0 else None
        self._get_state = _function("notify_get_state", c_uint32, c_int, POINTER(c_uint64))

        # sys/sysctl.h
        self._sysctl = _function(
            "sysctlbyname", c_int, c_char_p, c_void_p, POINTER(c_size_t), c_void_p, c_size_t
        )
        self._callbacks: list[object] = []

    def thermal_state(self) -> int | None:
        if not self._process_info:  # A message to nil returns 0, which would read as nominal.
            return None
        return int(self._send_for_integer(self._process_info, self._thermal_state))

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
        self.thermal_state()  # macOS sends no notifications until the state has been read once.
        name = c_void_p.from_address(find_symbol("NSProcessInfoThermalStateDidChangeNotification"))
        center = _function("CFNotificationCenterGetLocalCenter", c_void_p)()
        callback = _Callback(lambda *_: notify())
        self._callbacks.append(callback)  # Never freed: it may still be running after unsubscribe.
        observer = ctypes.cast(callback, c_void_p)
        argument_types = (c_void_p, c_void_p, _Callback, c_void_p, c_void_p, c_long)
        add = _function("CFNotificationCenterAddObserver", None, *argument_types)
        add(center, observer, callback, name, None, _DELIVER_IMMEDIATELY)
        remove = _function("CFNotificationCenterRemoveEveryObserver", None, c_void_p, c_void_p)
        return lambda: remove(center, observer)

    def close(self) -> None:
        if self._token is not None:
            _function("notify_cancel", c_uint32, c_int)(self._token)
            self._token = None
