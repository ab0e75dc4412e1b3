"""The flags of `trtexec` that have no meaning here, and when one cannot just be ignored."""

from collections.abc import Mapping, Sequence

# The flags of TensorRT 8.6 to 11.1.
_NAMES = """
    adjustForDLA allocationStrategy allowGPUFallback allowWeightStreaming asyncFileReader avgTiming
    batch best buildDLAStandalone builderOptimizationLevel calib calibProfile consistency continue
    cpuOnly decomposableAttentions deploy directIO distributiveIndependence dryRun dumpKernelText
    dumpOptimizationProfile dumpRawBindingsToFile dumpRefit dynamicPlugins enablePluginOverride
    errorOnTimingCacheMiss excludeLeanRuntime explicitBatch explicitPrecision exposeDMA fp8
    getPlanVersionOnly hardwareCompatibilityLevel helpBuildRoute heuristic ignoreParsedPluginLibs
    includeDataTransfers inputIOFormats int4 int8 l2LimitForTiling layerDeviceTypes layerOutputTypes
    layerPrecisions leanDLLPath markDebug markUnfusedTensorsAsDebugTensors maxAuxStreams maxBatch
    maxShapesCalib maxTactics memPoolSize minShapesCalib minTiming model monitorMemory
    noBuilderCache noCompilationCache noCudaGraph noDataTransfers noSpinWait nvtxMode optShapesCalib
    output outputIOFormats persistentCacheRatio pi pluginInstanceNorm plugins precisionConstraints
    preview profile refit refitFromOnnx remoteAutoTuningConfig reportCapabilityDLA restricted
    runtimePlatform safe safetyPlugins saveAllDebugTensors saveAllEngines saveDebugTensors
    separateProfileRun serialized setBuildRoute setPluginsToSerialize sleepTime sparsity
    staticPlugins std stripAllWeights stripWeights stronglyTyped tacticSources tempdir
    tempfileControls threads tilingOptimizationLevel timeDeserialize timeRefit timingCacheFile
    tuneBuildRouteFile tuneBuildRoutes tuningCacheFile tuningResultFile tuningSearch tuningTimeOut
    uff uffInput uffNHWC uint8AsymmetricQuantizationDLA useCudaGraph useDLACore useManagedMemory
    useProfile useRuntime useSpinWait vc versionCompatible weightStreamingBudget weightless
    workspace
"""
IGNORED = {f"--{name}" for name in _NAMES.split()}

# These flags hold some layers to their types, which only the model's own precision is sure to do.
PRECISION_CONSTRAINTS = ("--layerPrecisions", "--layerOutputTypes", "--stronglyTyped")


def require_harmless(
    given: Mapping[str, Sequence[str]], reads_inputs: bool, shows_outputs: bool
) -> None:
    """Raises `ValueError` if ignoring a flag would change an answer or the verdict.

    `given` has the values of each ignored flag.
    """

    def other_than(flag: str, *harmless: str) -> bool:
        return any(value not in harmless for value in given.get(flag, ()))

    def reorders(flag: str) -> bool:
        formats = (each for value in given.get(flag, ()) for each in value.split(","))
        return any("chw" not in each.rpartition(":")[2].split("+") for each in formats)

    in_c_order, one_range = "arrays are in C order (chw)", "an engine has one range of shapes"
    prunes = "force" in given.get("--sparsity", ())
    for flag, matters, reason in (
        ("--inputIOFormats", reads_inputs and reorders("--inputIOFormats"), in_c_order),
        ("--outputIOFormats", shows_outputs and reorders("--outputIOFormats"), in_c_order),
        ("--sparsity=force", shows_outputs and prunes, "weights are never pruned"),
        ("--refitFromOnnx", "--refitFromOnnx" in given, "build again from the model instead"),
        ("--enablePluginOverride", "--enablePluginOverride" in given, "no plugin is loaded"),
        ("--output", "--output" in given, "the outputs are the model's own"),
        ("--batch", other_than("--batch", "0", "1"), "give the batch in --shapes"),
        ("--profile", other_than("--profile", "0", ""), one_range),
        ("--useProfile", other_than("--useProfile", "0"), one_range),
    ):
        if matters:
            raise ValueError(f"{flag} would change the results, and is not supported: {reason}")
