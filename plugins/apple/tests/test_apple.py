"""The real ctypes calls, into stand-ins for macOS's symbols."""

import ctypes
import sys
import time
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_long, c_size_t, c_uint32, c_void_p

import pytest

import thermogate as tg
from thermogate.testing import SensorConformance
from thermogate_apple import system, thermogate_sensors

KEY = b"com.apple.system.thermalpressurelevel"
CLASS = 11
INSTANCE = 12
TOKEN = 13
CENTER = 14
NOTIFICATION = 15
SELECTORS = {b"processInfo": 1, b"thermalState": 2}
Callback = CFUNCTYPE(None, *[c_void_p] * 5)


class Mac:
    def __init__(self):
        self.state = 0
        self.level = 0
        self.memory = 1
        self.observers = {}
        self.tokens = set()
        self.symbols = {
            "kOSThermalNotificationPressureLevelName": c_char_p(KEY),
            "NSProcessInfoThermalStateDidChangeNotification": c_void_p(NOTIFICATION),
            "objc_getClass": CFUNCTYPE(c_void_p, c_char_p)({b"NSProcessInfo": CLASS}.get),
            "sel_registerName": CFUNCTYPE(c_void_p, c_char_p)(SELECTORS.get),
            "objc_msgSend": CFUNCTYPE(c_long, c_void_p, c_void_p)(
                lambda *message: {(CLASS, 1): INSTANCE, (INSTANCE, 2): self.state}[message]
            ),
            "notify_register_check": CFUNCTYPE(c_uint32, c_char_p, POINTER(c_int))(self.register),
            "notify_get_state": CFUNCTYPE(c_uint32, c_int, POINTER(ctypes.c_uint64))(
                self.get_state
            ),
            "notify_cancel": CFUNCTYPE(c_uint32, c_int)(
                lambda token: self.tokens.remove(token) or 0
            ),
            "sysctlbyname": CFUNCTYPE(
                c_int, c_char_p, POINTER(c_uint32), POINTER(c_size_t), c_void_p, c_size_t
            )(self.sysctl),
            "CFNotificationCenterGetLocalCenter": CFUNCTYPE(c_void_p)(lambda: CENTER),
            "CFNotificationCenterAddObserver": CFUNCTYPE(
                None, c_void_p, c_void_p, Callback, c_void_p, c_void_p, c_long
            )(self.add_observer),
            "CFNotificationCenterRemoveEveryObserver": CFUNCTYPE(None, c_void_p, c_void_p)(
                lambda center, observer: self.observers.pop(observer, None)
            ),
        }

    def find(self, name):
        symbol = self.symbols[name]
        return ctypes.cast(symbol, c_void_p).value if callable(symbol) else ctypes.addressof(symbol)

    def register(self, key, token):
        token[0] = TOKEN if key == KEY else 0
        self.tokens.add(token[0])
        return 0

    def get_state(self, token, state):
        state[0] = (self.level or 0) if token == TOKEN else 0
        return self.level is None

    def sysctl(self, name, value, size, new, new_size):
        if self.memory is None or (name, size[0]) != (b"kern.memorystatus_vm_pressure_level", 4):
            return -1
        value[0] = self.memory
        return 0

    def add_observer(self, center, observer, callback, name, sender, behaviour):
        if (center, name) == (CENTER, NOTIFICATION):
            self.observers[observer] = callback

    def post(self, state):
        self.state = state
        for observer, callback in self.observers.items():
            callback(CENTER, observer, NOTIFICATION, INSTANCE, None)


@pytest.fixture
def mac(monkeypatch):
    mac = Mac()
    monkeypatch.setattr(system, "find_symbol", mac.find)
    return mac


def sensor():
    return thermogate_sensors(tg.Host(time.monotonic))[0]


@pytest.mark.parametrize(
    ("state", "level", "thermal"),
    [
        *((0, 0, "nominal"), (1, 0, "fair"), (2, 1, "serious"), (3, 0, "critical")),
        *((0, 1, "fair"), (0, 2, "serious"), (0, 3, "critical"), (0, 4, "critical")),
        *((0, None, "None"), (2, None, "serious"), (9, None, "None"), (9, 1, "fair")),
    ],
)
def test_the_worse_of_the_two_sources_counts(mac, state, level, thermal):
    mac.state = state
    mac.level = level
    reading = sensor().observe()
    assert str(reading.thermal) == thermal
    assert reading.headroom_c is None


@pytest.mark.parametrize(
    ("level", "pressure"),
    [(1, "normal"), (2, "warning"), (4, "critical"), (0, "None"), (3, "None"), (None, "None")],
)
def test_memory_pressure(mac, level, pressure):
    mac.memory = level
    assert str(sensor().observe().memory_pressure) == pressure


def test_a_change_is_announced_until_unsubscribed_and_closing_frees_the_token(mac):
    apple = sensor()
    heard = []
    unsubscribe = apple.subscribe(lambda reading: heard.append(str(reading.thermal)))
    mac.post(2)
    mac.post(0)
    unsubscribe()
    mac.post(3)
    apple.close()
    assert heard == ["serious", "nominal"]
    assert mac.tokens == set()


def test_elsewhere_it_says_why(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert sensor().unavailable() == "this is not macOS"
    monkeypatch.setattr(sys, "platform", "darwin")
    assert sensor().unavailable() is None


class TestConformance(SensorConformance):
    plugin = "apple"

    @pytest.fixture(autouse=True)
    def stand_in(self, mac, monkeypatch):
        self.mac = mac
        monkeypatch.setattr(sys, "platform", "darwin")

    def sever(self):
        self.mac.level = self.mac.memory = None
