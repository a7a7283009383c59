from collections.abc import Callable

max_loaded_bytes: int

class NativeCode:
    byte_count: int
    def __init__(
        self,
        *,
        library: object,
        byte_count: int,
        address: int,
        lanes: int,
        located_lanes: int,
        batch_rank: int,
        operand_count: int,
        array_count: int,
        signature: bytes,
        constants: bytes,
        workspace_bytes: int,
        nanoseconds: float,
        keeps_subnormals: bool,
    ) -> None: ...

def set_loader(loader: Callable[[bytes], NativeCode]) -> None: ...
def preload(program: bytes) -> None: ...
def count_loaded_bytes() -> int: ...
