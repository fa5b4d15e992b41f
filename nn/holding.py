"""Which modules stay in eval mode during a fit, whatever a callback does to the whole model."""

from contextvars import ContextVar

from .modes import Modes
from .module import Module
from .optim import Optimizer

running = ContextVar["Holding | None"]("nn.holding", default=None)  # of the fit that is under way


def _training_modes(modules: list[Module], optimizer: Optimizer) -> Modes:
    """For a model in eval mode: all of it trains, but for the parts with nothing left to learn."""
    trained = {id(parameter) for parameter in optimizer.parameters if parameter.requires_grad}
    modes: dict[int | None, bool] = dict.fromkeys(map(id, modules), True)
    for part in modules[1:]:
        if (own := part.parameters()) and trained.isdisjoint(map(id, own)):
            for module in part.modules():
                modes.pop(id(module), None)
    return modes


class Holding:
    """`still` has the modules that the latest steps ran in eval mode."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self._model, self.optimizer = model, optimizer
        # A checkpoint that a callback saved has them, as that may have switched the model.
        resumed = optimizer._step_cache.pop("still", None)
        self.still: list[Module] = resumed or []
        self._keeps = resumed is not None  # whether those outlast an `eval()` of the whole model
        self.still = self.next_still()

    def next_still(self) -> list[Module]:
        """For the next steps, if the model is as it is now."""
        modules, still = self._model.modules(), set(map(id, self.still))
        if not self._model.training and self._keeps:
            return [module for module in modules if id(module) in still]
        in_eval = [module for module in modules if not module.training]
        if not (in_eval or still):
            return []
        learning = _training_modes(modules, self.optimizer)
        if not self._model.training:
            return [module for module in in_eval if id(module) not in learning]
        frozen = still - learning.keys()  # which a `train()` of the whole model does not wake
        return [module for module in modules if not module.training or id(module) in frozen]

    def modes(self) -> Modes | None:
        """Move on to the next steps. None if the modules' own flags will do for them."""
        self.still, self._keeps = self.next_still(), self._keeps or self._model.training
        for module in self.still:
            if module.training:
                module.train(False)
        if self._model.training:
            return None
        still = set(map(id, self.still))
        return {id(module): id(module) not in still for module in self._model.modules()}
