"""Runs the passes. With JAXSHIM_PRINT_IR=1, it verifies and prints the program after each."""

import os
import sys

from jaxshim.fusion.ir.instructions import Program
from jaxshim.fusion.ir.printer import format_program
from jaxshim.fusion.ir.verifier import verify_program
from jaxshim.fusion.passes.coalescing import coalesce_copies
from jaxshim.fusion.passes.contraction import contract_multiply_add
from jaxshim.fusion.passes.dead_code import eliminate_dead_code
from jaxshim.fusion.passes.destruction import destruct_ssa
from jaxshim.fusion.passes.in_place import update_in_place
from jaxshim.fusion.passes.invariants import hoist_loop_invariants
from jaxshim.fusion.passes.predication import sink_into_guards

PASSES = (
    eliminate_dead_code,
    hoist_loop_invariants,
    contract_multiply_add,
    sink_into_guards,
    update_in_place,
    destruct_ssa,
    coalesce_copies,
)


def optimize_program(program: Program) -> None:
    _report_stage("lowering", program)
    for run_pass in PASSES:
        run_pass(program)
        _report_stage(run_pass.__name__, program)
    verify_program(program)


def is_printing() -> bool:
    return os.environ.get("JAXSHIM_PRINT_IR") == "1"


def print_stage(name: str, text: str) -> None:
    print(f"; after {name}\n{text}\n", file=sys.stderr)


def _report_stage(name: str, program: Program) -> None:
    if is_printing():
        print_stage(name, format_program(program))
        verify_program(program)
