# The public names. Type checkers read this file, and so does __init__.py, to import each when it is first used.

from .data.interactions import Interactions as Interactions
from .errors import DataError as DataError
from .errors import ModelFileError as ModelFileError
from .errors import NotFittedError as NotFittedError
from .errors import PenchantError as PenchantError
from .errors import SettingError as SettingError
from .errors import TrainingError as TrainingError
from .errors import WriteError as WriteError
from .io.keyed import item_table as item_table
from .io.keyed import user_table as user_table
from .io.read import read as read
from .model.base import Model as Model
from .model.files import load as load
from .models.baseline import Baseline as Baseline
from .models.blend import Blend as Blend
from .models.factors.bpr import BPR as BPR
from .models.factors.fism import FISM as FISM
from .models.factors.integrated import Integrated as Integrated
from .models.factors.mf import MF as MF
from .models.factors.pmf import PMF as PMF
from .models.factors.pmf import ConstrainedPMF as ConstrainedPMF
from .models.factors.svdpp import AsymmetricSVD as AsymmetricSVD
from .models.factors.svdpp import SVDpp as SVDpp
from .models.factors.truncated_svd import TruncatedSVD as TruncatedSVD
from .models.factors.wmf import WMF as WMF
from .models.fm.bayesian_mf import BayesianMF as BayesianMF
from .models.fm.estimators import FMClassifier as FMClassifier
from .models.fm.estimators import FMRegressor as FMRegressor
from .models.fm.fm import FM as FM
from .models.hybrid.hybrid import Hybrid as Hybrid
from .models.linear.ease import EASE as EASE
from .models.linear.graph_filter import GraphFilter as GraphFilter
from .models.linear.slim import SLIM as SLIM
from .models.neighbors.knn import ItemKNN as ItemKNN
from .models.neighbors.knn import UserKNN as UserKNN
from .models.neighbors.rp3beta import RP3beta as RP3beta
from .models.neural.autorec import AutoRec as AutoRec
from .models.neural.cdae import CDAE as CDAE
from .models.neural.mfnet import MFNet as MFNet
from .models.neural.rbm import RBM as RBM
from .models.popular import Popular as Popular
from .models.sequence.repeat import Repeat as Repeat
from .models.sequence.session_knn import SessionKNN as SessionKNN
from .models.sequence.transitions import Transitions as Transitions
from .models.sequence.trending import Trending as Trending
from .selection.automatic import auto as auto
from .selection.comparing import compare as compare
from .selection.comparison import Comparison as Comparison
from .selection.evaluation import Evaluation as Evaluation
from .selection.evaluation import evaluate as evaluate
from .selection.splits import split as split
from .selection.tuning import tune as tune
from .store.choice import Choice as Choice

MODELS: dict[str, type[Model]]
__version__: str
