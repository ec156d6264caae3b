"""Options for a saved model, and for subjects from a site that it was not trained on."""

from dataclasses import dataclass

from nipype_confound.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class NewSiteOptions(Options):
    """a new site"""

    unseen_level: str = option(
        "refuse",
        "for a site, or another level, that training lacked: 'average' predicts it, with wider intervals",
        choices=("refuse", "average"),
    )


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(Options):
    """adapting without a target"""

    assume_alike: bool = option(
        False,
        "the local subjects are like those of the training sites, above all in the target, so any difference "
        "in their features is the scanner's",
        kind=bool,
    )


@dataclass(frozen=True, kw_only=True)
class SavedModelOptions(Options):
    """the saved model"""

    trust: tuple[str, ...] = option(
        (), "types in a saved estimator of your own that may be loaded, which runs their code", metavar="TYPE"
    )
