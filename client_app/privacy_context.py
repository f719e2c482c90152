"""What one request may do at a site, by the site's policy and ledger. It also does the charging."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from fedatlas.privacy import budget
from fedatlas.privacy.ledger import Disclosure, Entries, Ledger, Masking, Opening, Release
from fedatlas.privacy.masks import Masks
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import MASKED_PURPOSES, Plan, plan_for
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, RequestHeader, RequestType
from fedatlas.settings.privacy import DpSettings, Guarantee, Purpose, ScoresFrom, colluders_among
from fedatlas.settings.run import Settings
from fedatlas.storage.audit import code_hash


class PrivacyContext:
    """Making one refuses a request that the policy does not allow. Only a simulation may have no policy."""

    def __init__(self, settings: Settings, header: RequestHeader, policy: Policy | None, *, simulated: bool) -> None:
        self.settings, self.header, self.policy, self.simulated = settings, header, policy, simulated
        self._dp = settings.privacy if isinstance(settings.privacy, DpSettings) else None
        #: Set once the site is known by name. Only a simulation with no noise and no masks goes without.
        self.ledger: Ledger | None = None
        self.mechanism: GaussianMechanism | None = None
        self._masks: Masks | None = None
        #: Set by a step that writes to other sites.
        self.disclosure: Disclosure | None = None
        if policy:
            policy.check(settings.privacy, settings.site_count)
            policy.check_across(settings)
        if not simulated and settings.privacy.unprotected == "test-noise":
            raise Refusal("less_privacy", "privacy.test_noise_seed voids the guarantee: only a simulation takes it.")
        if header.type is RequestType.EXPORT and not simulated:
            raise Refusal("refused", "A real site exports nothing.")
        if header.scratch and self._dp:
            raise Refusal("refused", "Under privacy=dp there are no throwaway rounds.")

    @property
    def masks(self) -> Masks | None:
        """Set for a request whose answer goes into a masked sum. The policy must allow their cohort."""
        return self._masks

    @masks.setter
    def masks(self, masks: Masks) -> None:
        if self.policy:
            self.policy.check_cohort(len(masks.cohort.peers), self.plan.colluders if self.plan else None)
        self._masks = masks

    def masked(self, values: np.ndarray, width: int = 8, label: str = "") -> np.ndarray:
        """Whole numbers under the masks, which cancel only among sites whose shares of noise are alike."""
        assert self._masks
        return self._masks.hide(values, width, bound_to=label + (self.mechanism.share_terms if self.mechanism else ""))

    @property
    def scores(self) -> ScoresFrom:
        if self.simulated:
            return "simulation"
        if self.policy and self.policy.metrics == "exact" and not self.settings.privacy.is_on:
            return "exact"
        return "noised" if self.sends_noised_score else "withheld"

    @property
    def sends_exact_scores(self) -> bool:
        return self.scores in ("simulation", "exact")

    @property
    def allows_noised_scores(self) -> bool:
        return not (self.policy and self.policy.metrics == "none")

    @property
    def sends_noised_score(self) -> bool:
        return bool(self.plan and self.plan.allowance("metric")) and self.allows_noised_scores

    @property
    def sends_noised_gain(self) -> bool:
        return bool(self.plan and self.plan.allowance("gain")) and self.allows_noised_scores

    def count_to_send(self, exact: int) -> int:
        return exact if self.sends_exact_scores and not self._dp else self._declared_size

    @cached_property
    def plan(self) -> Plan | None:
        return plan_for(self.settings) if self._dp else None

    def attach(self, site: str, ledger: Path | None, *, joined: bool) -> None:
        """Check the whole job against the ledger before it starts, and make this request's source of noise."""
        self.ledger = Ledger(ledger) if ledger else None
        if self.ledger and self.header.type in (RequestType.HELLO, RequestType.JOIN):
            fresh = self.simulated and not joined and not self.ledger.path.exists()
            dataset = self.policy.dataset if self.policy else f"{self.settings.dataset.name} at {site} (simulated)"
            entries = Entries(dataset, []) if fresh else self.ledger.read()
            budget.check_opening(entries, self._opening, self.policy, self.settings.site_count)
            if fresh and self.header.type is RequestType.JOIN:
                self.ledger.create(dataset)
        if self._dp and self.plan:
            seed = self._dp.test_noise_seed
            noise = Noise() if seed is None else Noise.repeatable(seed, site, self.header.type.value, self.header.round)
            self.mechanism = GaussianMechanism(self.plan, self._declared_size, noise)

    def charge(self, sent: Mapping[Purpose, Arrays]) -> None:
        """Lock, check, write and sync. What was noised is charged, whether or not it is sent."""
        if self.ledger is None:
            return
        steps = Counter(sent.keys() - {"letters"}) if self.mechanism is None else self.mechanism.steps
        releases = [one for purpose, count in steps.items() for one in self._releases(purpose, count, sent)]
        steps.clear()
        told = [self.disclosure] if self.disclosure and "letters" in sent else []
        kind = self.header.type
        opens = kind is RequestType.JOIN or (kind is RequestType.HELLO and bool(sent))
        if opens or releases or told:
            with self.ledger.appending() as entries:
                if opens:
                    budget.check_opening(entries, self._opening, self.policy, self.settings.site_count)
                    entries.all += [] if self.header.job in entries.openings else [self._opening]
                budget.check_releases(entries, self._opening, releases, self.policy)
                entries.all += releases
                entries.all += [one.model_copy(update={"payload_hash": payload_hash(sent["letters"])}) for one in told]

    def spent(self) -> Guarantee | None:
        """Return what this job alone has spent. The server is not told of the site's other jobs."""
        if self.ledger is None or self.plan is None:
            return None
        return self.plan.guarantee(self.ledger.read().charges(self.header.job))

    @property
    def _declared_size(self) -> int:
        if self.policy:
            return self.policy.declared_size
        assert self._dp
        return self._dp.declared_size

    @cached_property
    def _opening(self) -> Opening:
        return Opening(
            job=self.header.job,
            strategy=self.settings.strategy.name,
            plan=self.plan,
            unprotected=self.settings.privacy.unprotected,
            code_hash=code_hash(),
            refreshes=self.settings.refresh and self.settings.earlier_job,
        )

    def _releases(self, purpose: Purpose, steps: int, sent: Mapping[Purpose, Arrays]) -> list[Release]:
        """Each table of sums is a release of its own, of the transactions in its periods."""
        arrays, periods = sent.get(purpose, {}), self.header.periods
        if purpose != "sums" or not (arrays and periods):
            return [self._release(purpose, steps, arrays)]
        spans = {name: (first * periods.length, end * periods.length) for name, (first, end) in periods.spans.items()}
        return [
            self._release(purpose, 1, {name: arrays[name]}).model_copy(update={"span": spans[name]}) for name in spans
        ]

    def _release(self, purpose: Purpose, steps: int, arrays: Arrays) -> Release:
        allowance = self.mechanism.allowance(purpose) if self.mechanism else None
        return Release(
            job=self.header.job,
            round=self.header.round,
            purpose=purpose,
            fields=tuple(sorted(arrays)),
            unit=self.plan.unit if self.plan else None,
            noise=allowance.noise if allowance else None,
            rate=allowance.rate if allowance else None,
            steps=steps,
            payload_hash=payload_hash(arrays),
            masking=self._masking() if purpose in MASKED_PURPOSES else None,
            of_transactions=bool(self.plan and self.plan.of_transactions),
            covers_changes=bool(self.plan),
        )

    def _masking(self) -> Masking | None:
        if (masks := self.masks) is None:
            return None
        cohort, assumed = len(masks.cohort.peers), self.plan.colluders if self.plan else None
        return Masking(
            attempt=masks.cohort.attempt,
            cohort=cohort,
            colluders=None if assumed is None else colluders_among(assumed, cohort),
            cohort_hash=masks.cohort_hash,
            model_hash=masks.model_hash,
        )


def payload_hash(arrays: Arrays) -> str:
    """SHA-256 of each array's name and bytes, in the order of the names."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + b"\0" + np.asarray(arrays[name]).tobytes())
    return digest.hexdigest()
