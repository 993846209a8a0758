from tests.cli.running import voxtalker

__all__ = ["voxtalker"]
