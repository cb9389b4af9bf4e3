"""A script's own function on live frames. Needs only NumPy: python examples/function/camera.py"""

import threading
import time

import numpy as np

import thermogate


def load(threshold):
    def find_bright_spot(image):
        rows, columns = np.nonzero(np.asarray(image.convert("L")) > threshold)
        return {"x": columns.mean(), "y": rows.mean()} if rows.size else None

    return find_bright_spot


def film(frames):
    """Stands in for a camera that reuses its buffer: a spot that moves across the picture."""
    buffer = np.zeros((480, 640, 3), np.uint8)
    with frames:
        for x in range(100, 600, 100):
            buffer[:] = 0
            buffer[239:242, x - 1 : x + 2] = 255
            frames.put(buffer)
            time.sleep(0.1)


if __name__ == "__main__":  # The worker imports this file to find `load`.
    mode = {"provider": "python", "model": load, "options": {"threshold": 200}}
    task = thermogate.Task.from_dict({"modes": [mode]})
    with thermogate.Engine(task, allow_unmonitored_heat=True) as engine:
        engine.prepare()
        frames = thermogate.Frames()
        threading.Thread(target=film, args=[frames]).start()
        for result in engine.run_live(frames):
            print(result.value if result.ready else result.reason)
