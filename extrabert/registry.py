"""Names for classes, so that a saved file can say which class it means without importing anything."""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from extrabert.errors import InputError, listing, require

Base = TypeVar("Base")
Registered = TypeVar("Registered", bound=type)


class Registry(Mapping[str, type[Base]], Generic[Base]):
    """The registered subclasses of `base`, by name. `kind` is the word in `@eb.register_<kind>`."""

    def __init__(self, kind: str, base: type) -> None:
        self.kind = kind
        self.base = base
        self._classes: dict[str, type[Base]] = {}

    def __getitem__(self, name: str) -> type[Base]:
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """Return a class decorator that registers the class under `name`."""
        require(isinstance(name, str), f'Give the {self.kind} a name: @eb.register_{self.kind}("name").')

        def add(cls: Registered) -> Registered:
            require(issubclass(cls, self.base), f"{cls.__name__} must be a subclass of eb.{self.base.__name__}.")
            holder = _path(self._classes.get(name, cls))
            # The same class may come twice: a notebook cell that is run again defines it anew.
            require(holder == _path(cls), f"The {self.kind} name {name!r} belongs to {holder}. Choose another.")
            self._classes[name] = cls
            return cls

        return add

    def find(self, name: str) -> type[Base]:
        if name not in self:
            raise InputError(
                f"Unknown {self.kind} {name!r}. If it is your own, first import the module that calls "
                f"@eb.register_{self.kind}({name!r}). Registered: {listing(self)}."
            )
        return self[name]

    def name_of(self, instance: Base) -> str:
        for name, cls in self.items():
            if _path(cls) == _path(type(instance)):
                return name
        raise InputError(
            f"The {self.kind} {type(instance).__name__} is not registered, so it could not be saved. "
            f'Put @eb.register_{self.kind}("a-name") above the class.'
        )


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
