"""Names for classes, so that a saved file can say which class it means without importing anything."""

from collections.abc import Callable, Iterator, Mapping

from extrabert.errors import quote_list, require


class Registry[Base](Mapping[str, type[Base]]):
    """The registered subclasses of `base`, by name. `kind` is the word in `@eb.register_<kind>`.

    A user's class may take a built-in name, so that a new built-in class never breaks their program.
    """

    def __init__(self, kind: str, base: type) -> None:
        self.kind = kind
        self.base = base
        self.built_in: dict[str, type[Base]] = {}
        self.custom: dict[str, type[Base]] = {}

    def __getitem__(self, name: str) -> type[Base]:
        return (self.built_in | self.custom)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self.custom)

    def __len__(self) -> int:
        return len(self.built_in | self.custom)

    def register[Registered: type](self, name: str) -> Callable[[Registered], Registered]:
        """Return a class decorator that registers the class under `name`."""
        require(isinstance(name, str), f'Give the {self.kind} a name: @eb.register_{self.kind}("name").')

        def add(cls: Registered) -> Registered:
            require(issubclass(cls, self.base), f"{cls.__name__} must be a subclass of eb.{self.base.__name__}.")
            classes = self.built_in if is_built_in(cls) else self.custom
            # Compared by path, because running a notebook cell again defines its class anew.
            holder = _path(classes.get(name, cls))
            require(holder == _path(cls), f"The {self.kind} name {name!r} belongs to {holder}. Choose another.")
            classes[name] = cls
            return cls

        return add

    def find(self, name: str, among: Mapping[str, type[Base]] | None = None) -> type[Base]:
        classes = self if among is None else among
        require(
            name in classes,
            f"Unknown {self.kind} {name!r}. If it is your own, first import the module that calls "
            f"@eb.register_{self.kind}({name!r}). Registered: {quote_list(self)}.",
        )
        return classes[name]

    def name_of(self, instance: Base) -> str:
        names = [n for n, cls in [*self.built_in.items(), *self.custom.items()] if _path(cls) == _path(type(instance))]
        require(
            names,
            f"The {self.kind} {type(instance).__name__} is not registered, so it could not be saved. "
            f'Put @eb.register_{self.kind}("a-name") above the class.',
        )
        return names[0]


def is_built_in(definition: type | Callable[..., object]) -> bool:
    return definition.__module__.startswith("extrabert.")


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
