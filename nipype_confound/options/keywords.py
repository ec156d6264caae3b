"""Each command's keywords, for editors. ``make keywords`` writes this file."""

from collections.abc import Iterable
from typing import Any, TypedDict


class _ParticipantOptions(TypedDict, total=False):
    participants: Any
    target: str | float | None
    confounds: str | float | Iterable[str | float] | None
    id_column: str | float | None
    session_column: str | float | None
    sheet: str | float | None
    query: str | float | None
    categorical: str | float | Iterable[str | float] | None
    continuous: str | float | Iterable[str | float] | None
    na_values: str | float | Iterable[str | float] | None
    outliers: str | None
    positive_class: str | float | None
    groups: str | float | None
    repeated_scans: bool | None
    split_column: str | float | None
    site_column: str | float | None
    adjust_on: str | float | None
    preserve: str | float | Iterable[str | float] | None
    train_on: str | float | None
    gap_by: str | float | None
    population: Any


class _FeatureOptions(TypedDict, total=False):
    features: Any
    images: Any
    freesurfer: Any
    matrices: Any
    timeseries: Any
    blocks: str | float | Iterable[str | float] | None
    columns: str | float | Iterable[str | float] | None
    exclude_columns: str | float | Iterable[str | float] | None
    regions_only: bool | None
    feature_id_column: str | float | None
    feature_sheets: str | float | Iterable[str | float] | None
    label_by_file: bool | None
    measures: str | Iterable[str] | None
    parcellation: str | float | None
    tissue: int | None
    subject_ids: str | float | Iterable[str | float] | None
    regions: Any
    connectivity: str | None
    no_fisher_z: bool | None
    missing_edges: str | None


class _MaskOptions(TypedDict, total=False):
    mask: Any
    mask_threshold: float | None
    fwhm: float | None
    atlas: Any
    atlas_labels: Any
    extracted: Any


class _DesignOptions(TypedDict, total=False):
    design: str | None
    folds: int | None
    train_size: int | None
    samples: int | None
    bias: float | None
    decorrelate_test: bool | None


class _ComparisonOptions(TypedDict, total=False):
    strategies: str | Iterable[str] | None
    permutations: int | None


class _ModelOptions(TypedDict, total=False):
    kernel: str | None
    density: str | None
    truncate_weights: float | None
    spline_df: int | None
    score_range: float | Iterable[float] | None
    round_scores: bool | None
    caliper: float | None
    cost_factor: float | None
    choose_cost_factor: bool | None
    cost_form: str | None


class _EstimatorOptions(TypedDict, total=False):
    estimator: Any
    save_subjects: bool | None


class _GapOptions(TypedDict, total=False):
    gap: bool | None


class _EvaluationOptions(TypedDict, total=False):
    bins: int | None
    threshold: str | float | None


class _PowerOptions(TypedDict, total=False):
    compare: str | float | Iterable[str | float] | None
    intervals: str | float | Iterable[str | float] | None
    balance_on: str | float | Iterable[str | float] | None
    min_cell_size: int | None
    max_cell_size: int | None
    max_levels: int | None
    draws: int | None


class _SeedOptions(TypedDict, total=False):
    seed: int | None


class _ReportOptions(TypedDict, total=False):
    title: str | float | None


class _AnatomyOptions(TypedDict, total=False):
    annot: Any


class _ResourceOptions(TypedDict, total=False):
    nprocs: int | None
    memory_gb: float | None
    plugin: str | float | None
    sbatch_args: str | float | None
    work_dir: Any
    quiet: bool | None
    max_jobs: int | None


class _OutsideOptions(TypedDict, total=False):
    predictions: Any
    prediction_columns: str | float | Iterable[str | float] | None
    prediction_id_column: str | float | None
    prediction_sheet: str | float | None
    fold_column: str | float | None
    external: bool | None
    baseline: str | float | None
    correct_offset: bool | None
    permutations: int | None


class _SavedModelOptions(TypedDict, total=False):
    trust: str | float | Iterable[str | float] | None


class _NewSiteOptions(TypedDict, total=False):
    unseen_level: str | None


class _AdaptOptions(TypedDict, total=False):
    assume_alike: bool | None


class RunKeywords(
    _ParticipantOptions,
    _FeatureOptions,
    _MaskOptions,
    _DesignOptions,
    _ComparisonOptions,
    _ModelOptions,
    _EstimatorOptions,
    _GapOptions,
    _EvaluationOptions,
    _PowerOptions,
    _SeedOptions,
    _ReportOptions,
    _AnatomyOptions,
    _ResourceOptions,
):
    pass


class AuditKeywords(
    _ParticipantOptions,
    _FeatureOptions,
    _MaskOptions,
    _SeedOptions,
    _ReportOptions,
    _ResourceOptions,
):
    pass


class PowerKeywords(
    _ParticipantOptions,
    _FeatureOptions,
    _MaskOptions,
    _PowerOptions,
    _SeedOptions,
    _ReportOptions,
    _ResourceOptions,
):
    pass


class EvaluateKeywords(
    _OutsideOptions,
    _ParticipantOptions,
    _EvaluationOptions,
    _SeedOptions,
    _ReportOptions,
    _ResourceOptions,
):
    pass


class PredictKeywords(
    _ParticipantOptions,
    _FeatureOptions,
    _SavedModelOptions,
    _NewSiteOptions,
    _GapOptions,
):
    pass


class AdaptKeywords(
    _ParticipantOptions,
    _FeatureOptions,
    _SavedModelOptions,
    _AdaptOptions,
):
    pass
