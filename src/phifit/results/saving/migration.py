"""Version 1 of the model file, rewritten as the current one. Loading then checks the result."""

from typing import Any, TypeAlias

from phifit.errors import ModelFileError

Saved: TypeAlias = dict[str, Any]


def from_version_1(kind: str, record: Saved) -> Saved:
    """The record of a result of this kind."""
    try:
        _upgrade_designs(record)
        return {"fit": _fit, "quantiles": _quantiles, "groups": _groups, "kernel": _kernel}[kind](record)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelFileError("damaged", f"it is not laid out as version 1 was ({error!r})") from None


def _renamed(record: Saved, **old_names: str) -> Saved:
    new_names = {old: new for new, old in old_names.items()}
    return {new_names.get(name, name): value for name, value in record.items()}


def _taken(record: Saved, *names: str) -> Saved:
    return {name: record.pop(name) for name in names}


def _fit(record: Saved) -> Saved:
    def per_response(values: list[object] | None) -> object:
        if values is None or record["model"]["several"]:
            return values
        (value,) = values
        return value

    record["objective"], record["scale"] = per_response(record["objective"]), per_response(record["scale"])
    record["stored"] = _taken(record, "stats", "ranges") | {"notes": record.pop("diagnostic_notes", [])}
    if errors := record["errors"]:
        errors["root"] = per_response(errors.pop("roots"))
    if (penalty := record.get("penalty")) and penalty["name"] != "elastic_net":
        del penalty["l1_ratio"]
    if selection := record.get("selection"):
        selection["criterion"] = selection.pop("score")
    return _renamed(record, fit_notes="notes")


def _quantiles(record: Saved) -> Saved:
    fits = [_fit({name: value for name, value in fit.items() if name != "kind"}) for fit in record["fits"]]
    shared = {"formula": fits[0]["formula"], "pandas": fits[0].get("pandas", False), "fits": fits}
    return _renamed(record, fit_notes="notes") | shared


def _groups(record: Saved) -> Saved:
    for stack in record["models"]:
        rows = zip(stack["shift"], stack.pop("response_shift"), strict=True)
        stack["shift"], stack["slopes"] = [[*row, last] for row, last in rows], stack.pop("working")
    record["stored"], record["by_type"] = _taken(record, "names", "coef", "se", "df"), {"kind": "label"}
    return _renamed(record, fit_notes="notes", statistics="stats", failed="failures", stacks="models")


def _kernel(record: Saved) -> Saved:
    inputs = {"shift": record.pop("input_shift"), "scale": record.pop("input_scale")}
    kernel = {"name": record.pop("kernel"), "bandwidth": record.pop("bandwidth")}
    centres = list(zip(*record.pop("centres"), strict=True))
    model = _taken(record, "basis", "coef", "offset") | {
        "inputs": inputs,
        "kernel": kernel,
        "centres": centres,
    }
    if old := record.get("tuning"):
        chosen = {"bandwidth": kernel["bandwidth"], "strength": record["strength"]}
        curves = [
            {
                "name": x,
                "kind": x,
                "values": old[f"{x}s"],
                "scores": old[f"{x}_scores"],
                "errors": [],
                "chosen": chosen[x],
            }
            for x in old["tuned"]
        ]
        record["tuning"] = {
            "curves": curves,
            "folds": 0,
            "criterion": "leave-one-out RMSE",
            "rows": old["rows"],
        }
    return _renamed(record, fit_notes="notes", extents="ranges") | {"model": model}


def _upgrade_designs(value: Any) -> None:
    """Version 1 gave only the kind of each input, and counted durations as numbers."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            _upgrade_designs(item)
    elif isinstance(value, dict) and value.get("kind") == "matrix":
        # A matrix had one possible note, that X held dates.
        value["x"] = {"name": "X", "kind": "date" if value.pop("notes", None) else "number", "loose": True}
        value["y"] = {"name": "y", "kind": "number", "loose": True}
    elif isinstance(value, dict) and value.get("kind") == "formula" and isinstance(value.get("inputs"), list):
        value["inputs"] = [x | {"loose": True} if isinstance(x, dict) else x for x in value["inputs"]]
        value["response_inputs"] = []
    elif isinstance(value, dict):
        for item in value.values():
            _upgrade_designs(item)
