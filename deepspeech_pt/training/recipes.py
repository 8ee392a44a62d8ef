"""A command's recipe: the architecture's, `auto`'s choices, and the flags of the run so far."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import read_description
from deepspeech_pt.config.encoder import LORA_RECIPE
from deepspeech_pt.config.recipe import OF_SOME_ARCHITECTURES, Recipe
from deepspeech_pt.training.plan import FORMAT_VERSION, Start
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.state import RunState

Flags = dict[str, Any]  # fields of `Recipe`, and "recipe", which names the usual one

WITHOUT_END = 10**6  # epochs
_LENGTH, _BATCH_SIZE = ("epochs", "max_minutes", "max_steps"), ("train_batch_size", "batch_seconds")
_OF_ADAM = "beta1", "beta2", "epsilon"
_ADAPTER_LEARNING_RATE = 1e-3
_RATE_FOR_NEW_LAYERS = 4  # times that of fine-tuning


@dataclass(frozen=True)
class Past:
    """What the run's earlier commands have left."""

    state: RunState
    is_finished: bool
    flags: Flags
    recipe: Recipe | None = None
    plan: Mapping[str, Any] = field(default_factory=dict)  # the last command's

    @classmethod
    def of(cls, folder: RunFolder, is_new_run: bool) -> "Past":
        if is_new_run or not (state := folder.state()):
            return cls(RunState(), False, {})
        is_finished = folder.is_finished(state)
        try:
            plan = json.loads(folder.plan_file.read_bytes())
            if plan["format_version"] <= FORMAT_VERSION:
                recipe, flags = Recipe(**_frozen(plan["recipe"])), _frozen(plan["recipe_flags"])
                return cls(state, is_finished, flags, recipe, plan)
        except FileNotFoundError:  # the checkpoint's state has the rate, the speeds and the length
            known: Flags = {
                "speeds": state.speeds,
                "learning_rate": not state.round and state.learning_rate,
            }
            if state.step and read_description(folder.latest_path).architecture.adamw_recipe():
                known["recipe"] = "adamw"  # the only tuned one of the releases that stored no plan
            if not state.time_share:
                known["epochs"] = state.end_epoch - state.first_epoch
            return cls(state, is_finished, _frozen({k: v for k, v in known.items() if v}))
        except (ValueError, KeyError, TypeError, AttributeError):
            warn(f"{folder.plan_file} is damaged, so only this command's flags make the recipe.")
            return cls(state, is_finished, {})
        raise InputError(f"{folder.plan_file} is from a newer deepspeech_pt. Upgrade to resume.")

    @property
    def dev_files(self) -> tuple[Path, ...]:
        return tuple(map(Path, self.plan.get("dev_files_to_keep", ())))

    def with_flags(self, given: Flags) -> Flags:
        """A flag stays until it, or its alternative, is given again. A length ends with its leg."""
        kept = {name: value for name, value in self.flags.items() if name not in given}
        for group in _LENGTH, _BATCH_SIZE:
            if given.keys() & group or (group is _LENGTH and self.is_finished):
                kept = {name: value for name, value in kept.items() if name not in group}
        if kept:
            note(f"The run keeps {' '.join(_spelt(*flag) for flag in kept.items())}.")
        for name, value in given.items():
            before = getattr(self.recipe, name, None) if self.recipe else self.flags.get(name)
            if before not in (None, value, WITHOUT_END) and not (
                self.is_finished and name in _LENGTH
            ):
                note(f"{_spelt(name, value)} replaces the run's {_spelt(name, before)}.")
        return kept | given

    def unfinished_recipe(self, flags: Flags) -> Recipe | None:
        """With its defaults and `auto`'s choices, while its length and its name are as before."""
        is_alike = all(flags.get(name) == self.flags.get(name) for name in (*_LENGTH, "recipe"))
        is_alike &= self.flags.keys() <= flags.keys()
        return self.recipe if is_alike and not self.is_finished else None


def given_flags(*groups: object) -> Flags:
    names = ["recipe", *(each.name for each in fields(Recipe))]
    values = ((name, getattr(group, name, None)) for group in groups for name in names)
    return {name: value for name, value in values if value is not None}


def usual_recipe(start: Start, flags: Flags) -> Recipe:
    recipe = _named_recipe(start, flags)
    rate = recipe.fine_tuning_learning_rate
    if start.fine_tuning and start.dropped_layers:  # the rest must move too, to suit the new layers
        recipe = replace(
            recipe, learning_rate=min(_RATE_FOR_NEW_LAYERS * rate, recipe.learning_rate)
        )
    elif start.fine_tuning:  # loaded weights have their own timing, and moving it would undo them
        recipe = replace(recipe, learning_rate=rate, lead_in=None, flat_start=0.0)
    has_other_end = flags.keys() & {"max_minutes", "max_steps"}
    return replace(recipe, epochs=WITHOUT_END) if has_other_end else recipe


def _named_recipe(start: Start, flags: Flags) -> Recipe:
    architecture, name = start.description.architecture, flags.get("recipe")
    if name == "deepspeech":
        return Recipe()
    adamw = architecture.adamw_recipe()
    if name == "adamw" and not adamw:
        raise InputError(
            f"--recipe adamw does not apply to {architecture.flags}. Give --optimizer adamw."
        )
    optimizer = flags.get("optimizer", "adamw" if flags.keys() & _OF_ADAM else None)
    if adamw and (start.fine_tuning or "adamw" in (name, optimizer)):
        return adamw
    return architecture.recipe()


def with_flags(recipe: Recipe, start: Start, flags: Flags) -> Recipe:
    architecture = start.description.architecture
    for name in OF_SOME_ARCHITECTURES:
        if name in flags and getattr(architecture.recipe(), name) is None:
            raise InputError(f"--{name} does not apply to {architecture.flags}. Remove it.")
    recipe = replace(recipe, **{name: value for name, value in flags.items() if name != "recipe"})
    rate_flag = "encoder_learning_rate" if recipe.encoder_learning_rate else "learning_rate"
    changes: Flags = {"augment": tuple(spec for spec in recipe.augment if spec != "none")}
    if recipe.adapters_only and rate_flag not in flags:
        changes[rate_flag] = _ADAPTER_LEARNING_RATE
    if changes["augment"] and architecture.has_frozen_encoder:
        raise InputError(
            "--freeze_encoder encodes each clip once, so --augment cannot vary it in each "
            "epoch. Remove one of them. --speeds varies a frozen encoder's clips."
        )
    return replace(recipe, **changes)


def for_pseudo_labels(recipe: Recipe, flags: Flags, has_teacher: bool) -> Recipe:
    """Hours of labels are too many for a frozen encoder's head to learn by heart.

    So it needs less restraint. Its first rate would also wipe out what earlier rounds have learnt.
    """
    usual: Flags = {"weight_decay": 0.05, "adversarial": 0.1, "average_weights": False}
    if not has_teacher:
        usual["learning_rate"] = recipe.learning_rate / 3
    changes = {name: value for name, value in usual.items() if name not in flags}
    return replace(recipe, **changes) if recipe.speeds else recipe


def for_lora(recipe: Recipe, flags: Flags) -> Recipe:
    """For the round that adds it. --epochs and --learning_rate were meant for the head alone."""
    kept = flags.keys() - {"epochs", "learning_rate"}
    changes = {name: value for name, value in LORA_RECIPE.items() if name not in kept}
    changes["epochs"] = recipe.lora_epochs or recipe.epochs
    return replace(recipe, **changes)


def _frozen(values: Mapping[str, Any]) -> Flags:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}


def _spelt(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{'' if value else 'no'}{name}"
    return f"--{name} {' '.join(map(str, value)) or 'none' if isinstance(value, tuple) else value}"
