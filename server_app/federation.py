"""The sites of a job and its strategy: who is in, how a site comes in late or comes back, and all of that as state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from fedatlas.errors import FedAtlasError
from fedatlas.protocol.evidence import Evidence
from fedatlas.protocol.messages import (
    Arrays,
    Cohort,
    JobKey,
    Peer,
    Reply,
    Request,
    RequestHeader,
    RequestType,
    SiteInfo,
    Trial,
)
from fedatlas.server_app.exchange.base import Exchange
from fedatlas.server_app.lifecycle.greeting import greet, refuse_unlike_specs
from fedatlas.server_app.lifecycle.refusals import stop_on_refusal
from fedatlas.server_app.roster import Roster, check_arrays
from fedatlas.settings.run import Settings
from fedatlas.solvers import build_solver, scale_of_sums
from fedatlas.storage.packing import Tree
from fedatlas.storage.results import SiteFailure
from fedatlas.strategies.server import ModelFactory, ServerStrategy


@dataclass
class Federation:
    settings: Settings
    job: str
    exchange: Exchange
    roster: Roster
    #: What every site gets when it joins.
    welcome_arrays: Arrays
    #: What was said of the data and of privacy before any budget was spent.
    notes: list[str]
    strategy: ServerStrategy = field(init=False)
    #: The summaries of each batch of sites that came in together.
    _admissions: list[dict[str, Arrays]] = field(default_factory=list)
    #: Under secure aggregation: each site's signed key for this job.
    keys: dict[str, JobKey] = field(default_factory=dict)
    #: Which of the probe's trials this is.
    trial: Trial | None = None
    #: The values of each joint model that was trained before the run's own.
    companions: Arrays = field(default_factory=dict)
    #: What the sites' scores showed at the end, for those that come later.
    evidence: Evidence | None = None

    def __post_init__(self) -> None:
        settings, spec = self.settings, next(iter(self.roster.members.values())).spec
        factory = ModelFactory(settings.model, spec, settings.seed, settings.rounds, settings.privacy.smallest_cohort)
        if not settings.model.by_gradient:
            factory = replace(factory, grower=build_solver(settings, spec), scale_of_sums=scale_of_sums(settings))
        self.strategy = resolve_name(settings.form.server_class)(settings.strategy, factory)

    @property
    def sites(self) -> list[str]:
        return [site for site in self.roster.members if site in self.strategy.groups]

    @property
    def trainers(self) -> list[str]:
        if self.settings.strategy.pools_data:
            return self.sites[:1]
        roster = self.roster
        return [site for site in self.sites if roster.members[site].examples and site not in roster.out_of_budget]

    def ask(self, requests: Mapping[str, Request], quorum: float, round_number: int) -> dict[str, Reply]:
        """Return the replies that are not failures. The roster notes each failure under `round_number`."""
        replies = self.exchange.ask(requests, quorum)
        for site, reply in replies.items():
            if reply.header.failure:
                self.roster.fail(site, round_number, reply.header.failure)
        return {site: reply for site, reply in replies.items() if not reply.header.failure}

    def cohort_of(self, sites: Iterable[str]) -> Cohort:
        """Return the cohort in which these sites have equal weights."""
        return Cohort(peers=tuple(Peer(name=site, key=self.keys[site]) for site in sites))

    def announce(self, note: str) -> None:
        """Say the note now, and keep it for the results."""
        self.notes.append(note)
        self.roster.say(note)

    def found(self) -> None:
        roster = self.roster
        self.take_in(roster.members, founding=True)
        roster.stop_if_all_failed((name for name, info in roster.members.items() if info.examples), "to join")
        roster.require_quorum(roster.members, self.settings.quorum, "at the start")

    def take_in(self, sites: Iterable[str], *, founding: bool = False) -> None:
        """Have the sites join. A founder's refusal may stop the run, and a later site's only keeps that site out."""
        settings = self.settings.model_dump(mode="json")
        header = RequestHeader(type=RequestType.JOIN, job=self.job, settings=settings, trial=self.trial)
        requests = dict.fromkeys(sites, Request(header, self.welcome_arrays))
        summaries = {}
        replies = self.exchange.ask(requests, self.settings.quorum if founding else 0)
        if founding:
            stop_on_refusal(self.settings, replies, self.exchange)
        for site, reply in replies.items():
            try:
                if reply.header.failure:
                    raise ValueError(reply.header.failure.reason)
                check_arrays(reply.arrays, self.strategy.summary_shapes())
                if self.settings.needs_keys and not reply.header.key:
                    raise ValueError("it sent no key for secure aggregation")
            except ValueError as error:
                self.roster.fail(site, 0, str(error))
                continue
            self.roster.failing.pop(site, None)
            if reply.header.key:
                self.keys[site] = reply.header.key
            if site not in self.strategy.groups:
                summaries[site] = reply.arrays
        if summaries:
            self._admissions.append(summaries)
            self.strategy.admit(summaries)
            self.merge_small_groups()

    def merge_small_groups(self) -> None:
        """Under secure aggregation each group is a cohort. The sites of one that is too small go to the nearest."""
        groups, smallest = self.strategy.groups, self.settings.privacy.smallest_cohort
        while self.settings.is_masked and len(numbers := sorted(set(groups.values()))) > 1:
            sizes = Counter(group for site, group in groups.items() if self.roster.members[site].examples)
            if sizes[small := min(numbers, key=sizes.__getitem__)] >= smallest:
                return
            numbers.remove(small)
            for site in [site for site, group in groups.items() if group == small]:
                groups[site] = self.strategy.nearest_group(site, numbers)
            if (
                note := f"A group of fewer than {smallest} sites cannot be masked, so it was merged."
            ) not in self.notes:
                self.notes.append(note)

    def meet(self, nodes: Iterable[int]) -> list[str]:
        """Learn who is behind these nodes. A name outlasts Flower's node ids, so a known site just gets its new one."""
        met, exchange, roster = [], self.exchange, self.roster
        greetings = greet(self.settings, self.job, list(nodes), exchange, roster)
        speakers = {greeting.node: name for name, greeting in greetings.items()}
        for name in roster.members:
            if speakers.get(exchange.nodes[name], name) != name:  # its old id is another site's now
                exchange.bind(name, None)
        online = exchange.online()
        for name, (node, info, _) in greetings.items():
            try:
                if name in online and exchange.nodes[name] != node:
                    raise FedAtlasError(f"it calls itself {name}, and that site is connected already")
                refuse_unlike_specs(self.settings, [next(iter(roster.members.values())), info])
            except FedAtlasError as error:
                roster.fail(f"node {node}" if name in roster.members else name, 0, str(error))
                continue
            roster.members[name] = info
            exchange.bind(name, node)
            met.append(name)
        return met

    def welcome_newcomers(self) -> None:
        """Take in the sites that have connected since the last round."""
        if nodes := self.exchange.new_nodes(self.sites):
            newcomers = [site for site in self.meet(nodes) if site not in self.strategy.groups]
            self.take_in(newcomers)
            for site in set(newcomers) & self.strategy.groups.keys():
                self.roster.say(f"{site} has joined, in group {self.strategy.groups[site]}.")

    def state(self) -> Tree:
        exchange, roster = self.exchange, self.roster
        members = [
            [exchange.nodes[name], info.model_dump(), *exchange.traffic(name), roster.updates[name]]
            for name, info in roster.members.items()
        ]
        return {
            "members": members,
            "failures": [failure.model_dump() for failure in roster.failures],
            "welcome_arrays": self.welcome_arrays,
            "notes": self.notes,
            "keys": {site: key.model_dump() for site, key in self.keys.items()},
            "trial": self.trial and self.trial.id,
            "companions": self.companions,
            "evidence": self.evidence and self.evidence.model_dump(),
            "admissions": self._admissions,
            "strategy": self.strategy.state(),
        }

    @classmethod
    def restored(cls, state: Tree, settings: Settings, job: str, exchange: Exchange, roster: Roster) -> "Federation":
        for node, info, bytes_up, bytes_down, updates in state["members"]:
            roster.members[info["name"]], roster.updates[info["name"]] = SiteInfo(**info), updates
            exchange.restore(info["name"], node, bytes_up, bytes_down)
        roster.failures += [SiteFailure(**failure) for failure in state["failures"]]
        federation = cls(settings, job, exchange, roster, state["welcome_arrays"], state["notes"], state["admissions"])
        federation.keys = {site: JobKey(**key) for site, key in state["keys"].items()}
        federation.trial = Trial(id=state["trial"]) if state["trial"] else None
        federation.companions = state.get("companions", {})
        federation.evidence = Evidence(**state["evidence"]) if state.get("evidence") else None
        for summaries in state["admissions"]:
            federation.strategy.admit(summaries)
        federation.strategy.restore(state["strategy"])
        return federation
