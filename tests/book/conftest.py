from tests.client.conftest import name, served, voxtalker

__all__ = ["name", "served", "voxtalker"]
