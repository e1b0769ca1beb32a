"""The platform plugin's entry point. vLLM loads it before it can import a platform."""


def name():
    return "cpu_platform.WheelOnCpu"
