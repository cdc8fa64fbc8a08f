from .engine import CpuEngine as CpuEngine
