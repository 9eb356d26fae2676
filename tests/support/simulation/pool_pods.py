"""What a pool's pod does with its table: it fetches, loads, checks, switches and reports."""

from dataclasses import dataclass, field

from npuserve_runtime.contract.pool import Fault, MemberReport, Outcome, Report
from tests.support.simulation.cluster import FAULTS, digest_of

# A member that has left the table serves on this long.
_LEAVING_SECONDS = 5
# A kubelet reads a ConfigMap again this often, unless the pod is changed.
_SYNC_SECONDS = 60


@dataclass
class _Member:
    port: int
    report: MemberReport = field(default_factory=MemberReport)
    # Both by the revision's name.
    contents: dict = field(default_factory=dict)
    due: dict = field(default_factory=dict)
    leaves_at: object = None


class PoolPod:
    def __init__(self, cluster, pod):
        self._cluster, self.pod = cluster, pod
        self.table, self.reads_at = None, cluster.now
        # By uid and port.
        self._members, self._on_disk = {}, {}

    def answer(self, port):
        """The member's uid and the content that answers on that port, if any does."""
        for (uid, _), member in self._members.items():
            if member.port == port and member.report.serving:
                return uid, member.contents[member.report.serving]
        return None

    def bar(self, uid):
        """As after a hang on this pod's card."""
        for report in (each.report for key, each in self._members.items() if key[0] == uid):
            fault = Fault(reason="DeviceHung", message="It hung.", is_fatal=True, is_barred=True)
            report.faults, report.passed, report.serving = {report.serving: fault}, [], None

    def report(self):
        if self.table is None:
            return None
        listed = {each.name for entry in self.table.members for each in entry.revisions}
        members = sorted(self._members.items(), key=lambda item: not item[1].leaves_at)
        reports = {uid: member.report.model_copy(deep=True) for (uid, _), member in members}
        for report in reports.values():
            report.passed = [name for name in report.passed if name in listed]
        return Report(version=self.table.version, members=reports)

    def run(self, stored):
        """Returns whether it has more to do."""
        now = self._cluster.now
        if self.reads_at <= now or self.table is None:
            self.table, self.reads_at = stored or self.table, self._cluster.after(_SYNC_SECONDS)
        if self.table is None:
            return False
        listed = {(entry.uid, entry.port): entry for entry in self.table.members}
        for key, entry in listed.items():
            self._follow(self._members.setdefault(key, _Member(entry.port)), entry)
        for key, member in list(self._members.items()):
            if key in listed and (listed[key].revisions or not member.report.serving):
                member.leaves_at = None
            elif member.leaves_at is None:
                member.leaves_at = self._cluster.after(_LEAVING_SECONDS)
            elif member.leaves_at < now:
                del self._members[key]
        if not self.pod.view.ready_since and all(map(self._is_settled, listed.values())):
            self.pod.set(ready_since=now)
        return stored != self.table or any(m.due or m.leaves_at for m in self._members.values())

    def _is_settled(self, entry):
        report = self._members[entry.uid, entry.port].report
        return entry.serving is None or report.serving or entry.serving in report.faults

    def _follow(self, member, entry):
        cluster, report = self._cluster, member.report
        names = {each.name for each in entry.revisions} | {report.serving}
        report.passed = [name for name in report.passed if name in names]
        report.faults = {name: each for name, each in report.faults.items() if name in names}
        member.due = {name: at for name, at in member.due.items() if name in names}
        report.lookups = {
            name: report.lookups.get(name) or self._look_up(request)
            for name, request in entry.lookups.items()
        }
        for revision in entry.revisions:
            if revision.name in report.passed or revision.name in report.faults:
                continue
            due = member.due.setdefault(revision.name, cluster.after(cluster.random.randint(1, 4)))
            if due <= cluster.now:
                del member.due[revision.name]
                self._load(member, revision)
        if entry.serving in report.passed:
            report.serving = entry.serving

    def _look_up(self, request):
        content, cause = self._fetch(request)
        at = int(self._cluster.now.timestamp())
        return Outcome(digest=digest_of(content), at=at) if content else Outcome(fault=_of(cause))

    def _fetch(self, request):
        if content := self._on_disk.get(request.get("digest")):
            return content, None
        content, cause = self._cluster.download(request)
        if content:
            self._on_disk[digest_of(content)] = content
        return content, cause

    def _load(self, member, revision):
        content, cause = self._fetch(revision.artifact)
        if revision.barred:
            member.report.faults[revision.name] = revision.barred
        elif cause := cause or FAULTS.get(content.split()[-1]):
            member.report.faults[revision.name] = _of(cause)
        else:
            member.contents[revision.name] = content
            member.report.passed.append(revision.name)


def _of(cause):
    return Fault(reason=cause.reason, message=cause.message, is_fatal=cause.is_fatal)
