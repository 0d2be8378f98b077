from . import data as data
from .api.audit import audit as audit
from .api.check import check as check
from .api.compare import compare as compare
from .api.export import metric_frame as metric_frame
from .api.leaderboard import leaderboard as leaderboard, submit as submit, verify as verify
from .api.listing import list as list
from .api.load import TrainedModel as TrainedModel, load as load
from .api.new import new as new
from .api.pairs import pairs as pairs
from .api.plot import plot as plot
from .api.predict import predict as predict
from .api.run import RunsFailed as RunsFailed, run as run
from .api.score import score as score
from .api.tune import tune as tune
from .backbones.backbone import Backbone as Backbone, Features as Features
from .backbones.loading import load_backbone as load_backbone
from .data.delimited import read_table as read_table
from .data.non_kin import with_non_kin as with_non_kin
from .data.pairs import pair_table as pair_table
from .data.protocol_file import Spec as Spec
from .data.readers import read_pairs as read_pairs
from .data.root import DataRoot as DataRoot
from .data.samplers import (
    Draw as Draw,
    KinPairs as KinPairs,
    PersonPairs as PersonPairs,
    Sampler as Sampler,
    SingleFaces as SingleFaces,
    TrainingSet as TrainingSet,
)
from .errors import KinbenchError as KinbenchError
from .files import cache_folder as cache_folder, file_digest as file_digest
from .method import (
    Batch as Batch,
    Config as Config,
    Fit as Fit,
    Labels as Labels,
    Method as Method,
    Range as Range,
    Stage as Stage,
    TrainingInfo as TrainingInfo,
)
from .protocol import (
    Protocol as Protocol,
    Split as Split,
    family_folds as family_folds,
    rotate_folds as rotate_folds,
)
from .result import About as About, Result as Result
from .runs.folder import read_scores as read_scores
from .runs.study import Study as Study

__version__: str
