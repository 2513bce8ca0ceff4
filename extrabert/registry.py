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
        self._yielding: dict[str, type[Base]] = {}

    def __getitem__(self, name: str) -> type[Base]:
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def register(self, name: str, *, yielding: bool = False) -> Callable[[Registered], Registered]:
        """Return a class decorator that registers the class under `name`.

        Users' saved models may already use the name of a built-in class that came after the first release. So such a
        class is `yielding`: it gives its name up to a user's, and is saved under "extrabert." and its name.
        """
        require(isinstance(name, str), f'Give the {self.kind} a name: @eb.register_{self.kind}("name").')

        def add(cls: Registered) -> Registered:
            require(issubclass(cls, self.base), f"{cls.__name__} must be a subclass of eb.{self.base.__name__}.")
            if yielding:
                self._yielding[f"extrabert.{name}"] = cls
                self._classes.setdefault(name, cls)
                return cls
            holder = _path(cls if self._yields(name) else self._classes.get(name, cls))
            # The same class may come twice: a notebook cell that is run again defines it anew.
            require(holder == _path(cls), f"The {self.kind} name {name!r} belongs to {holder}. Choose another.")
            self._classes[name] = cls
            return cls

        return add

    def find(self, name: str, *, saved: bool = False) -> type[Base]:
        if name in self._yielding:
            return self._yielding[name]
        if name not in self or (saved and self._yields(name)):
            raise InputError(
                f"Unknown {self.kind} {name!r}. If it is your own, first import the module that calls "
                f"@eb.register_{self.kind}({name!r}); on the command line, with --import. Registered: {listing(self)}."
            )
        return self[name]

    def name_of(self, instance: Base, *, saved: bool = False) -> str:
        for name, cls in (self._yielding | self._classes if saved else self._classes | self._yielding).items():
            if _path(cls) == _path(type(instance)):
                return name
        raise InputError(
            f"The {self.kind} {type(instance).__name__} is not registered, so it could not be saved. "
            f'Put @eb.register_{self.kind}("a-name") above the class.'
        )

    def _yields(self, name: str) -> bool:
        return self.get(name) in self._yielding.values()


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
