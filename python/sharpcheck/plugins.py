"""The one list of features. The runner knows of none, and is given them from here."""

from sharpcheck.features.history.plugin import KeepHistory
from sharpcheck.features.lifetimes.plugin import Lifetimes
from sharpcheck.features.ports.plugin import Ports
from sharpcheck.features.ranks.plugin import Ranks
from sharpcheck.features.replicas.plugin import Replicas
from sharpcheck.features.serving.nesting import NestedRuns
from sharpcheck.features.suites.plugin import Suites
from sharpcheck.runner.running import Runner

# Each wraps those after it. Ranks starts the workers itself, and so is the last.
RUNNER = Runner([Suites(), Ports(), NestedRuns(), KeepHistory(), Replicas(), Lifetimes(), Ranks()])
