"""The works that a methods paragraph may cite, by the words that cite them."""

REFERENCES = {
    "Berrett et al., 2020": "Berrett TB, Wang Y, Barber RF, Samworth RJ (2020). The conditional permutation "
    "test for independence while controlling for confounders. Journal of the Royal Statistical Society, "
    "Series B 82, 175-197.",
    "Ferrari et al., 2019": "Ferrari E, Spera G, Palumbo L, Retico A (2019). Tools for assessing and "
    "mitigating confounding effects in Machine-Learning based studies of MRI data. Proceedings of the "
    "International Society for Magnetic Resonance in Medicine, abstract 4893.",
    "Gorgolewski et al., 2011": "Gorgolewski K, Burns CD, Madison C, Clark D, Halchenko YO, Waskom ML, "
    "Ghosh SS (2011). Nipype: a flexible, lightweight and extensible neuroimaging data processing framework "
    "in Python. Frontiers in Neuroinformatics 5, 13.",
    "Haufe et al., 2014": "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F "
    "(2014). On the interpretation of weight vectors of linear models in multivariate neuroimaging. "
    "NeuroImage 87, 96-110.",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
    "Journal of Statistics 6, 65-70.",
    "Johnson et al., 2007": "Johnson WE, Li C, Rabinovic A (2007). Adjusting batch effects in microarray "
    "expression data using empirical Bayes methods. Biostatistics 8, 118-127.",
    "Rao et al., 2017": "Rao A, Monteiro JM, Mourao-Miranda J, Alzheimer's Disease Initiative (2017). "
    "Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage 150, 23-49.",
    "Rubin, 1981": "Rubin DB (1981). The Bayesian bootstrap. The Annals of Statistics 9, 130-134.",
    "Westfall and Young, 1993": "Westfall PH, Young SS (1993). Resampling-Based Multiple Testing. Wiley.",
}


def cited_in(text: str) -> list[str]:
    return [reference for words, reference in REFERENCES.items() if words in text]
