"""What a choice of bands came to, in the words that the terminal and the report share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from hsface.bands import BandModel, Trial
from hsface.bands.accuracy import Z_95
from hsface.bands.shrink import Descent
from hsface.report.text import counted, short

_LUCK = 0.025


@dataclass(frozen=True, eq=False)
class Findings:
    """A study of bands and its model. `chosen` and `even` are keyed by the number of bands."""

    chosen: dict[int, Trial]
    even: dict[int, Trial]
    all_bands: Trial
    commonest: int  # held-out samples of the largest class: the most that a blind guess names
    frequency: NDArray[np.float64]
    resamples: int
    descent: Descent
    model: BandModel
    in_nm: bool  # without wavelengths, a band's number stands for it
    method: str

    @property
    def k(self) -> int:
        """How many bands were asked for."""
        return max(self.chosen)

    @property
    def best(self) -> Trial:
        """The answer."""
        return self.chosen[self.k]

    @property
    def axis(self) -> str:
        """What `listed` gives."""
        return "Wavelength, nm" if self.in_nm else "Band number, from 0"

    @property
    def headline(self) -> str:
        """The answer in a line."""
        if self.in_nm:
            return f"{counted(self.k, 'wavelength')}: {self.listed(self.best)} nm"
        return f"{counted(self.k, 'band')}, numbered from 0: {self.listed(self.best)}"

    @property
    def chance_share(self) -> float:
        """The accuracy of always guessing the commonest class."""
        return self.commonest / self.best.accuracy.total

    @property
    def chance(self) -> str:
        """The same, with its count."""
        return f"{self.chance_share:.1%} ({self.commonest} of {self.best.accuracy.total})"

    @property
    def beats_chance(self) -> bool:
        """Whether the whole interval lies above chance, and an exact binomial test agrees.

        On a few independent samples, Wilson's interval alone would pass too many lucky guesses.
        """
        share, low = self.best.accuracy.share, self.best.accuracy.low
        if low <= self.chance_share:
            return False
        independent = Z_95**2 * low * (1 - low) / (share - low) ** 2  # Wilson's equation, for n
        right = share * independent
        return bool(betainc(right, independent - right + 1, self.chance_share) < _LUCK)

    @property
    def verdict(self) -> str:
        """How far to trust the answer."""
        ours, even = self.best.accuracy, self.even[self.k].accuracy
        named = f"They named {ours.right} of {ours.total} held-out samples ({ours.share:.1%})"
        if not self.beats_chance:
            return (
                "These bands are no better than chance, as far as this test can tell: do not rely "
                f"on them. {named}, where guessing names {self.commonest}."
            )
        if ours.low > even.high:
            named += f", clearly more than evenly spaced bands ({even.share:.1%})."
        elif ours.right > even.right:
            named += f". Evenly spaced bands named {even.share:.1%}; the intervals overlap."
        else:
            how = "as well" if ours.right == even.right else "better"
            named += f". Evenly spaced bands did {how} ({even.share:.1%})."
        if (every := self.all_bands.accuracy).low > ours.high:
            named += f" All bands together did clearly better ({every.share:.1%}): more may help."
        return named

    @property
    def stability(self) -> str:
        """How often the further choices agreed with the answer."""
        again = round(float(self.frequency[self.best.bands].sum()) * self.resamples)
        return (
            f"In {counted(self.resamples, 'further choice')} on four fifths of the training "
            f"samples, {again} of the {self.k * self.resamples} picks were exactly a chosen band."
        )

    def listed(self, trial: Trial) -> str:
        """The trial's wavelengths, rising."""
        return ", ".join(map(short, np.sort(trial.wavelengths)))
