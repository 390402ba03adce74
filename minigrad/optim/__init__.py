"""Optimizers. Each method has a file of its own, with the textbook's equations."""

from ..autodiff import missing
from ..nn.clipping import clip_grad_norm_, clip_grad_value_
from ..objective import Objective
from .adadelta import Adadelta
from .adagrad import Adagrad
from .adam import Adam, AdamW
from .conjugate_directions import conjugate_directions
from .conjugate_gradient import ConjugateGradient
from .lbfgs import LBFGS
from .levenberg_marquardt import LevenbergMarquardt
from .linear_cg import solve_cg
from .muon import Muon
from .newton import Newton
from .newton_cg import NewtonCG
from .optimizer import Optimizer
from .result import Result, Trace
from .rmsprop import RMSprop
from .rule import rule
from .sgd import SGD
from .steepest_descent import SteepestDescent
from .svrg import SVRG

__getattr__ = missing.define_module_getattr(
    __name__,
    missing.expand_names(
        {
            "lr_scheduler": (
                "pass a schedule as lr, such as mg.schedules.Cosine or StepDecay. It counts the "
                "optimizer's steps, so there is no scheduler.step()"
            ),
            "Adamax NAdam RAdam SparseAdam Adafactor": "use Adam or AdamW",
            "ASGD Rprop": "use SGD, or write the update with optim.rule",
        }
    ),
)
