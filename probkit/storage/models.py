"""Models to and from JSON, under the keys of their schemas. Reading runs each model's own validation."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any, override

import sklearn

import probkit
from probkit._em.estimator import IterativeEstimator
from probkit.bayesnet import BayesNet
from probkit.cluster.hierarchy import Agglomerative, Tree
from probkit.families import Family
from probkit.storage.schema import NETWORK_FIELDS, NETWORK_FITTED, SCHEMAS, Fields, Schema
from probkit.storage.validation import validate_loaded
from probkit.storage.values import ValueReader, ValueWriter

_MODEL_TYPES = IterativeEstimator, Agglomerative, BayesNet, Tree, Family


class ModelWriter(ValueWriter):
    """Encodes a model and everything that it holds."""

    def __init__(self) -> None:
        super().__init__()
        self.user_families: set[type[Family]] = set()

    def encode_model(self, model: Any) -> Any:
        """Return the JSON of a model."""
        if not isinstance(model, _MODEL_TYPES):
            raise TypeError(f"save takes a probkit model, then a path; got a {type(model).__name__}.")
        return self.encode_object(model)

    @override
    def encode_object(self, value: Any) -> Any:
        for kind, schema in SCHEMAS.items():
            if schema.matches_class(type(value)):
                if schema.fitted is None:
                    return {
                        kind: {
                            key: self.encode(getattr(value, name)) for key, name in schema.settings.items()
                        }
                    }
                return {kind: self._encode_estimator(value, schema)}
        if isinstance(value, BayesNet):
            return {"BayesNet": self._encode_network(value)}
        if type(value).__name__ == "Density" and type(value) is probkit.symbolic.Density:
            specified = {name: item for name, item in value.parameters.items() if item is not None}
            # These keep their labels, which `to_state` drops.
            return {"Density": value.to_state() | {"values": self._encode_fields(specified, {})}}
        if isinstance(value, Family):
            self.user_families.add(type(value))
            state = self._encode_estimator(value, _find_inherited_schema(type(value)))
            return {"family": [type(value).__name__, state]}
        if "sympy" in sys.modules and isinstance(value, sys.modules["sympy"].Expr):
            from probkit.storage import expressions

            return {"expression": expressions.encode_expression(value)}
        return super().encode_object(value)

    def _encode_fields(self, attributes: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
        """Encode attributes under their keys. One that `fields` lacks is the user's, and keeps its name."""
        keys = {name: key for key, name in fields.items()}
        return {keys.get(name, name): self.encode(value) for name, value in attributes.items()}

    def _encode_estimator(self, estimator: Any, schema: Schema) -> Any:
        settings = estimator.get_params(deep=False)
        fitted = {
            name: value
            for name, value in estimator.__getstate__().items()
            if name not in settings and _is_stored_attribute(type(estimator), name, schema)
        }
        content = {
            "settings": self._encode_fields(settings, schema.settings),
            "fitted": self._encode_fields(fitted, schema.fitted or {}),
        }
        return content | _get_sklearn_options(estimator)

    def _encode_network(self, network: BayesNet) -> Any:
        state = network.__getstate__()
        content = {key: state.get(name) for key, name in NETWORK_FIELDS.items()}
        if content["given"] is content["nodes"]:
            content["given"] = None
        fitted = {name: state[name] for name in NETWORK_FITTED.values() if name in state}
        return self._encode_fields(content, {}) | {"fitted": self._encode_fields(fitted, NETWORK_FITTED)}


class ModelReader(ValueReader):
    """The inverse of `ModelWriter`, for untrusted JSON."""

    def __init__(self, root: Any, arrays: bytearray, user_families: Iterable[type[Family]]) -> None:
        super().__init__(arrays)
        self._root, self._user_families = root, {family.__name__: family for family in user_families}
        self._limits, self._is_limited = ExitStack(), False

    def decode_model(self) -> Any:
        """Return the model, validated."""
        with self._limits:
            model = self.decode(self._root)
        if not isinstance(model, _MODEL_TYPES):
            raise ValueError("it holds no model.")
        return model

    @override
    def decode_object(self, kind: str, content: Any) -> Any:
        if kind == "Columns":
            self.check_length(content["count"], "the list of columns")
        if schema := SCHEMAS.get(kind):
            if schema.fitted is None:
                return validate_loaded(schema.import_class()(**self._decode_fields(content, schema.settings)))
            return self._decode_estimator(schema.import_class(), schema, **content)
        match kind:
            case "BayesNet":
                return self._decode_network(**content)
            case "Density":
                values = self._decode_fields(content["values"], {})
                return probkit.symbolic.Density.from_state(content | {"values": values})
            case "family":
                name, state = content
                if (family_type := self._user_families.get(name)) is None:
                    raise ValueError(
                        f"it uses a family of your own; pass its class, as in families=[{name:.60}]."
                    )
                return self._decode_estimator(family_type, _find_inherited_schema(family_type), **state)
            case "expression":
                from probkit.storage import expressions  # Deferred, so that other models need no sympy.

                if not self._is_limited:
                    self._limits.enter_context(expressions.limit_decoding_calls(self._root))
                    self._is_limited = True
                return expressions.decode_expression(*content)
        return super().decode_object(kind, content)

    def _decode_fields(self, nodes: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
        return {fields.get(key, key): self.decode(node) for key, node in nodes.items()}

    def _decode_estimator(
        self, cls: type, schema: Schema, settings: dict[str, Any], fitted: dict[str, Any], **options: Any
    ) -> Any:
        estimator = cls(**self._decode_fields(settings, schema.settings))
        for name, value in self._decode_fields(fitted, schema.fitted or {}).items():
            if not _is_stored_attribute(cls, name, schema):
                raise ValueError(f"{cls.__name__} has no fitted attribute {name!r:.60}.")
            setattr(estimator, name, value)
        _set_sklearn_options(estimator, **options)
        return validate_loaded(estimator) if fitted or isinstance(estimator, Family) else estimator

    def _decode_network(self, fitted: dict[str, Any], **content: Any) -> BayesNet:
        values = {key: self.decode(content.get(key)) for key in NETWORK_FIELDS}
        if values["given"] is None:
            values["given"] = values["nodes"]
        state = {name: values[key] for key, name in NETWORK_FIELDS.items()}
        state |= {name: self.decode(fitted[key]) for key, name in NETWORK_FITTED.items() if key in fitted}
        network = object.__new__(BayesNet)
        network.__setstate__(state)
        return validate_loaded(network) if fitted else network


def _find_inherited_schema(family_type: type[Family]) -> Schema:
    """Return the schema of the built-in family that a user's family extends, or an empty one."""
    inherited = (
        schema for base in family_type.__mro__ for schema in SCHEMAS.values() if schema.matches_class(base)
    )
    return next(inherited, Schema("probkit:Family", {}))


def _is_stored_attribute(cls: type, name: str, schema: Schema) -> bool:
    """Whether `name` is in the schema or is plain public data, rather than a cache or a method."""
    if name in (schema.fitted or {}).values():
        return True
    inherited = getattr(cls, name, None)
    return name[0] != "_" and not (callable(inherited) or isinstance(inherited, property | cached_property))


def _get_sklearn_options(estimator: Any) -> dict[str, Any]:
    """Return the options of `set_output` and `set_*_request`. scikit-learn has no public getter."""
    options = {}
    if output := getattr(estimator, "_sklearn_output_config", {}).get("transform"):
        options["transform_output"] = output
    if hasattr(estimator, "_metadata_request"):
        options["metadata_requests"] = estimator.get_metadata_routing()._serialize()
    return options


def _set_sklearn_options(
    estimator: Any, transform_output: str | None = None, metadata_requests: dict[str, Any] | None = None
) -> None:
    if transform_output is not None:
        estimator.set_output(transform=transform_output)
    for method, requests in (metadata_requests or {}).items():
        # Composite methods such as fit_predict have no setter: they follow their parts.
        if set_request := getattr(estimator, f"set_{method}_request", None):
            with sklearn.config_context(enable_metadata_routing=True):
                set_request(**requests)
