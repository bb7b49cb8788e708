#include "render/text/waste/wording.h"

namespace opmem::report {
namespace {

Wording width_wording(const Waste& waste) {
  using enum Waste::Form;
  switch (waste.form) {
    case kWidenedWeights:
      return {"keep the frozen weights in 16 bits ({line})",
              "This line casts frozen 16-bit weights to float32, where they take {bytes}.",
              waste.name == "prepare_model_for_kbit_training"
                  ? "Cast the frozen weights back after prepare_model_for_kbit_training. Only a "
                    "quantized model needs that call."
                  : "Load the model in the dtype of its weights, and cast only the weights that "
                    "you train."};
    case kAutocastWeights:
      return {"store the frozen weights of {model} in 16 bits ({line})",
              "They are never trained, but take {bytes} in float32, and autocast makes 16-bit "
              "copies of them.",
              "Cast them once with .to(torch.bfloat16) or .half(), or load them with that dtype."};
    case kRecastWeights:
      return {"cast the weights of {module} once ({line})",
              "Each of {count} calls casts them again, and backward keeps every copy: {bytes}.",
              "Put one torch.autocast(..., cache_enabled=True) around all the calls, or cast the "
              "weights before the loop."};
    case kFloat32Weights:
      return {"load {model} in 16 bits ({line})",
              "Its weights are never trained, but take {bytes} in float32.",
              "Pass dtype=torch.bfloat16 or torch.float16 to from_pretrained, or cast the model "
              "before it goes to its device."};
    case kFloat32Activations:
      return {"run {model} in mixed precision ({line})",
              "Its activations are float32, and take {bytes}.",
              "Call it under torch.autocast(\"cuda\", torch.bfloat16). Before Ampere, as on a T4, "
              "use float16, with a GradScaler in training."};
    case kNarrowedLate:
      return {"make the model in its final dtype ({line})",
              "The weights take {bytes} as {dtype} before they are cast to a narrower type.",
              "Pass the dtype when you build or load it, or move and cast in one call: "
              "model.to(device, dtype)."};
    case kFloat64:
      return {"compute in float32 ({line})",
              "{bytes} of the peak is float64, which first appears at {other}.",
              waste.is_compiled_by_jax
                  ? "Leave jax_enable_x64 off, or make the arrays with dtype=jnp.float32."
                  : "Cast the data with .float() where it comes in, as from NumPy, and keep the "
                    "model in float32."};
    case kWidenedData:
      return {"keep the data narrow, and cast each batch ({line})",
              "The data is stored as {dtype}, {times} times the size that it comes in: {bytes}.",
              "Store it in its own dtype, and convert a batch when you take it."};
    case kWidenedStore:
      return {"store the data in its own dtype ({line})",
              "{tensor} is {times} times as wide as all that {other} writes into it.",
              "Allocate it with the dtype of that data, and convert a batch when you take it."};
    case kWidenedArrayStore:
      return {"store the data in its own dtype ({line})",
              "{tensor} is {times} times as wide as the uint8 arrays that {other} makes in the "
              "shape of its rows.",
              "If it holds those, allocate it as np.uint8, and convert a batch when you take it."};
    case kDefaultFloat64:
      return {"give the array a narrower dtype ({line})",
              "It is {tensor}, in NumPy's default type: {bytes}.",
              "Pass the dtype of the data that it will hold: np.float32 takes half of that, and "
              "np.uint8 an eighth."};
    case kFixedStrings:
      return {"do not pad the strings to one length ({line})",
              "NumPy gives each string the room of the longest, {count} characters of 4 bytes: "
              "{bytes}.",
              "Keep them in a list, or pass dtype=object or np.dtypes.StringDType()."};
    case kAdapterInputs:
      return {"keep the adapters in the model's dtype ({line})",
              "They are float32, so each saves a float32 copy of its input for backward: {bytes}.",
              "Pass autocast_adapter_dtype=False to get_peft_model."};
    case kWidenedTensor:
      return {"do not cast the whole tensor ({line})",
              "It makes a wider copy, {tensor}, {times} times the size of the original.",
              "Cast a chunk at a time, or pass dtype= to the op that reduces it.", "little"};
    default:
      return {"do not widen the whole array ({line})",
              "It makes {bytes} of copies in a wider type, each {times} times the size of the "
              "array from {other}.",
              "Keep the narrow dtype, and convert a chunk at a time. Arithmetic gives float64 "
              "with integers, or with an array or a tuple that is not float32."};
  }
}

}  // namespace

Wording duplicate_wording(const Waste& waste, const Advice& advice) {
  using enum Waste::Form;
  switch (waste.form) {
    case kCopied:
      return {"use the original, not a copy ({line})",
              "It copies {tensor} while the original is alive.",
              waste.op == "to"
                  ? "Use torch.from_numpy or torch.as_tensor, which share the array's memory."
              : waste.op == "clone" ? "Drop the clone, since nothing writes into either."
                                    : "Drop the copy, or use a form that shares memory: asarray, "
                                      "ravel, astype(copy=False)."};
    case kRepeated:
      return {
          "broadcast in place of repeating ({line})",
          "It stores the same values many times over, as {tensor}.",
          !waste.op.empty() && !waste.is_compiled_by_jax
              ? "Use expand(), or leave the dimension at 1 and let the next op broadcast it."
              : "Use np.broadcast_to, or leave the axis at 1 and let the next op broadcast it."};
    case kGrid:
      return {"use a sparse grid ({line})",
              "Each coordinate is stored for the whole grid: {bytes} in all.",
              "Pass sparse=True to meshgrid or indices, or use np.ogrid, and let them broadcast."};
    case kMaskIndices:
      return {"index with the mask, not its positions ({line})",
              "It lists the position of each true element, as {tensor}.",
              "Index with the boolean array itself, or count with count_nonzero."};
    case kOneHot:
      return {"use the indices, not one_hot ({line})",
              "It stores a number for every class, {tensor}, and nearly all are zero.",
              "Use gather, index_add or cross_entropy with the indices themselves."};
    case kDensified:
      return {"keep the matrix sparse ({line})", "It is made dense, as {tensor}.",
              "Use the sparse matrix's own operations, or make a chunk of rows dense at a time."};
    case kJoined:
      return {"fill one array in place of joining a list ({line})",
              "It copies {count} parts from {other} into {tensor} while they are all alive.",
              "Allocate the result first, and write each part into it as it is made."};
    case kJoinedToReduce:
      return {"keep a running total in place of a stack ({line})",
              "It stacks {count} parts from {other} into {tensor}, only to reduce over them.",
              "Add each part to one tensor as it is made."};
    case kOverlappingStacks:
      return {"store each frame once ({line})",
              "{count} stacks, {bytes}, each hold copies of frames from {other} that their "
              "neighbours hold too.",
              "Keep the frames, and stack them only when you sample a batch."};
    case kOverlappingWindows:
      return {"keep the windows as views ({line})",
              "It copies windows that overlap into {tensor}, many times the size of their source.",
              "Use unfold() or NumPy's sliding_window_view, and copy only a batch of them at a "
              "time."};
    case kLoadedCheckpoint:
      return {"do not hold the checkpoint beside the model ({line})",
              "The file's tensors, {bytes}, are a second copy of what load_state_dict takes{held}.",
              advice.device.is_cpu()
                  ? "Pass mmap=True to torch.load, or build the model on the meta device and use "
                    "load_state_dict(assign=True). Delete the checkpoint afterwards."
                  : "Load it with map_location=\"cpu\", and delete it after load_state_dict."};
    case kLoadedArray:
      return {"map the file in place of reading it ({line})", "It reads the whole array, {bytes}.",
              "Pass mmap_mode=\"r\" to np.load, which reads only the parts that you use.",
              "little"};
    case kStagedOnHost:
      return {"make the model on its device ({line})",
              "All its weights, {bytes}, are on the host before they are moved.",
              "Build it under `with torch.device(\"cuda\"):`, or pass device_map to "
              "from_pretrained."};
    case kGradientBuckets:
      return {
          "pass gradient_as_bucket_view=True to DDP ({line})",
          "DistributedDataParallel keeps a second copy of the gradients in its buckets, {bytes}.",
          "With that option, the gradients are views of the buckets."};
    default:
      return width_wording(waste);
  }
}

}  // namespace opmem::report
