"""Integer programs, solved by HiGHS in the same way on every run."""

from __future__ import annotations

from collections.abc import Iterable

MOST_SEARCH_NODES = 200
_SCALE = 1000  # lifts the smallest tie-break well above the solver's tolerances
_SETTINGS: dict[str, bool | int | float] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.01,
    # The node bound does not count this work, which costs more than it saves on these programs.
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
}


class IntegerProgram:
    """Minimizes. Variables are numbered as they are added, and none is negative."""

    def __init__(self) -> None:
        self._costs: list[float] = []
        self._most: list[float] = []
        self._whole: list[bool] = []
        self._rows: list[tuple[float, float]] = []
        self._starts, self._columns = [0], list[int]()
        self._factors: list[float] = []

    def variable(self, cost: float = 0, most: float = 1, whole: bool = True) -> int:
        self._costs.append(cost * _SCALE)
        self._most.append(most)
        self._whole.append(whole)
        return len(self._costs) - 1

    def at_most(self, terms: Iterable[tuple[int, float]], bound: float) -> None:
        self._row(terms, float("-inf"), bound)

    def exactly(self, terms: Iterable[tuple[int, float]], value: float) -> None:
        self._row(terms, value, value)

    def _row(self, terms: Iterable[tuple[int, float]], low: float, high: float) -> None:
        for column, factor in terms:
            self._columns.append(column)
            self._factors.append(factor)
        self._starts.append(len(self._columns))
        self._rows.append((low, high))

    def solve(self, limit: float) -> tuple[set[int], bool]:
        """The variables that are set in the best solution found, if any, and whether the search
        finished. It does not look for solutions that cost more than `limit`.
        """
        import highspy

        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._costs), len(self._rows)
        model.col_cost_ = self._costs
        model.col_lower_, model.col_upper_ = [0.0] * len(self._costs), self._most
        model.row_lower_, model.row_upper_ = map(list, zip(*self._rows, strict=True))
        types = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [types[whole] for whole in self._whole]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._columns, self._factors
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        bounds = {"mip_max_nodes": MOST_SEARCH_NODES, "objective_bound": float(limit * _SCALE)}
        for name, value in (_SETTINGS | bounds).items():
            solver.setOptionValue(name, value)
        solver.passModel(model)
        solver.run()
        endings = highspy.HighsModelStatus
        finished = solver.getModelStatus() in (
            endings.kOptimal,
            endings.kInfeasible,
            endings.kObjectiveBound,
        )
        solution = solver.getSolution()
        values = solution.col_value if solution.value_valid else []
        return {column for column, value in enumerate(values) if value > 0.5}, finished
