"""The benchmark modules, most important on a GPU first, each with the files that it reads from JBIAS_DATA."""

_ADULT, _CIFAR = ("adult.data", "adult.test"), ("cifar-10-batches-bin",)

REQUIRED_FILES: dict[str, tuple[str, ...]] = {
    "adult": _ADULT,
    "zoo": _CIFAR,  # on a GPU only
    "sizes": _ADULT,
    "training": _ADULT + _CIFAR,
    "spectra": _ADULT + _CIFAR,
    "chunks": (),
    "census": (),
    "zones": (),
    "flows": (),
    "debiasing": _ADULT,
    "dynamics_descent": (),
    "dynamics_surveys": (),
    "dynamics_exact": (),
    "effective": (),
    "audit": _ADULT,
    "audit_scale": _ADULT,
    "datasets": (*_ADULT, *_CIFAR, "2750"),
    "commands": (),
    "startup": (),
}
