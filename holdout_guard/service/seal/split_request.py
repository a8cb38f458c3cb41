"""Decides whether a call to `seal` asks for a split that the ledger has, or for a new one."""

from collections.abc import Sequence
from dataclasses import dataclass

from holdout_guard.data.splits import row_count
from holdout_guard.errors import Argument, BadInput, Message, SealConflict
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.records import Plan, Split
from holdout_guard.service.seal.assignment import RESPLIT

DEFAULT_SEED = 0
DEFAULT_TEST_SIZE = 0.2


@dataclass(frozen=True)
class SplitRequest:
    """The arguments of `seal` that shape a split. One that is None fits any stored split."""

    seed: int | None
    test_size: int | float | None
    reserve_size: int | float | None
    group_duplicates: bool | None
    has_test_data: bool
    has_reserve_data: bool
    resplit: str | None
    period: str | None = None
    secret: bool | None = None
    train_on_new: bool = False
    """Whether new rows join the training rows even though the test set's budget is spent."""

    def __post_init__(self) -> None:
        for holdout in ("test", "reserve"):
            if (
                getattr(self, f"has_{holdout}_data")
                and getattr(self, f"{holdout}_size") is not None
            ):
                raise BadInput(
                    "Give either ",
                    Argument(f"{holdout}_data"),
                    " or ",
                    Argument(f"{holdout}_size"),
                    ", not both.",
                )

    def among(self, name: str, seals: Sequence[ev.Sealed], source: str) -> ev.Sealed | None:
        """Return the latest of `seals` whose split fits this request, or None to draw a new one.

        Earlier splits count too, so that a script with a re-split in it can run again. `source` is
        the digest of this call's data.

        Raises:
            SealConflict: No split fits, and the call gives no reason for a re-split.
        """
        splits = self.fitting(name, [sealed.split for sealed in seals])
        fitting = [sealed for sealed in seals if sealed.split in splits]
        if self.has_test_data:
            # Ready-made splits have the same plan, so only the data says which one is meant.
            fitting = [sealed for sealed in fitting if sealed.version.source == source] or fitting
        return fitting[-1] if fitting else None

    def fits(self, split: Split) -> bool:
        """Return whether a split has this request's arguments, and its reason if it gives one."""
        return not self._difference(split) and self.resplit in (None, split.plan.reason)

    def fitting(self, name: str, splits: Sequence[Split]) -> list[Split]:
        """Return the splits that fit this request. Raise `SealConflict` as `among` does."""
        fitting = [split for split in splits if not self._difference(split)]
        if self.resplit is not None:
            return [split for split in fitting if split.plan.reason == self.resplit]
        if not fitting:
            raise SealConflict(
                f'"{name}" is sealed ',
                *self._difference(splits[-1]),
                ". Trying splits until one scores well would make the test score too good. To "
                "keep the sealed split, leave that argument out.",
                *RESPLIT,
            )
        return fitting

    def plan(self, seals: Sequence[ev.Sealed]) -> Plan:
        """Return the plan for a new split. Arguments that are left out keep their last values.

        The seed is the exception: a re-split with the old seed would draw the same rows.
        """
        before = seals[-1].split.plan if seals else Plan(DEFAULT_SEED, None, None, False, False)
        # A re-split is seeded by its reason, so a clone without the ledger draws the same split.
        next_seed = int(parameters.digest(self.resplit)[:8], 16) if self.resplit else DEFAULT_SEED
        test_size = (
            (before.test_size or DEFAULT_TEST_SIZE) if self.test_size is None else self.test_size
        )
        reserve_size = before.reserve_size if self.reserve_size is None else self.reserve_size
        group_duplicates = self.group_duplicates
        if group_duplicates is None:
            group_duplicates = before.group_duplicates
        return Plan(
            seed=next_seed if self.seed is None else self.seed,
            test_size=None if self.has_test_data else test_size,
            reserve_size=None if self.has_reserve_data else reserve_size or None,
            group_duplicates=group_duplicates,
            ready_made=self.has_test_data or self.has_reserve_data,
            reason=self.resplit,
            period=self.period or before.period,
            secret=before.secret if self.secret is None else self.secret,
            group_surprising=self._groups_surprising(before),
        )

    def _groups_surprising(self, before: Plan) -> bool:
        """Return whether a new split keeps surprising duplicates together, as is the default."""
        if self.group_duplicates is None:
            return before.group_surprising is not False
        return self.group_duplicates

    def _difference(self, split: Split) -> Message:
        """Describe the first way in which a split differs from this request, or return ()."""
        plan, rows = split.plan, {spec.name: spec.rows for spec in split.holdouts}
        if self.seed not in (None, plan.seed):
            return "with ", Argument("seed", plan.seed), f", not {self.seed}"
        if self.group_duplicates is False and plan.group_surprising:
            return "with copies of a row kept on one side of the split, not with ", Argument(
                "group_duplicates", False
            )
        if self.group_duplicates and not plan.group_duplicates:
            return "without ", Argument("group_duplicates", True)
        if self.group_duplicates not in (None, plan.group_duplicates):
            return "with ", Argument("group_duplicates", plan.group_duplicates)
        if self.secret not in (None, plan.secret):
            return "with ", Argument("secret_split", plan.secret)
        if self.has_reserve_data and "reserve" not in rows and not split.begins_period:
            return ("without a reserve",)
        for holdout, given, had in (
            ("test", self.test_size, plan.test_size),
            ("reserve", self.reserve_size, plan.reserve_size),
        ):
            if given not in (None, had) and row_count(given, split.rows) != rows.get(holdout, 0):
                asked = (", not ", Argument(f"{holdout}_size", given))
                if holdout not in rows:
                    return "without a reserve", *asked
                return "with ", Argument(f"{holdout}_size", had or rows[holdout]), *asked
        return ()
