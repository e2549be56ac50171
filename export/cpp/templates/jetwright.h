// Runs a Jetwright graph with ONNX Runtime. C++17, header only, and the same for every model.
// Define JETWRIGHT_NO_ONNXRUNTIME to pack and unpack without it, where a framework owns the session.
#ifndef JETWRIGHT_H_
#define JETWRIGHT_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#ifndef JETWRIGHT_NO_ONNXRUNTIME
#if __has_include(<onnxruntime_cxx_api.h>)
#include <onnxruntime_cxx_api.h>
#elif __has_include(<onnxruntime/onnxruntime_cxx_api.h>)
#include <onnxruntime/onnxruntime_cxx_api.h>
#else
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>
#endif
#endif

namespace jetwright {

// Replaces bool, because std::vector<bool> is bit-packed.
enum Bool : std::uint8_t { False, True };

// Row-major values, with the batch axis first in the shape.
template <class T>
struct Tensor {
  std::vector<std::int64_t> shape;
  std::vector<T> values;
};

inline std::string describe(const std::int64_t* first, const std::int64_t* last) {
  std::string text;
  for (; first != last; ++first) text += (text.empty() ? "" : ", ") + (*first < 0 ? "any" : std::to_string(*first));
  return "[" + text + "]";
}

// Throws unless the tensor has the expected shape, where -1 is any length, and as many values as the shape requires.
template <class T>
void requireShape(const char* name, const Tensor<T>& tensor, std::initializer_list<std::int64_t> expected) {
  const auto& shape = tensor.shape;
  const auto isCompatible = [](std::int64_t actual, std::int64_t required) { return actual >= 0 && (required < 0 || actual == required); };
  double count = 1;
  for (auto length : shape) count *= length;
  if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), isCompatible) || count != tensor.values.size())
    throw std::invalid_argument(std::string(name) + ": expected shape " + describe(expected.begin(), expected.end()) +
                                ", received " + describe(shape.data(), shape.data() + shape.size()) + " with " +
                                std::to_string(tensor.values.size()) + " values");
}

// One event's values as a batch of one. A -1 in the shape is inferred from the value count.
template <class T>
Tensor<T> fromValues(const char* name, std::vector<T> values, std::initializer_list<std::int64_t> shape) {
  Tensor<T> tensor{shape, std::move(values)};
  std::int64_t staticSize = 1;
  for (auto length : shape) staticSize *= length < 0 ? 1 : length;
  for (auto& length : tensor.shape)
    if (length < 0) length = static_cast<std::int64_t>(tensor.values.size()) / std::max<std::int64_t>(staticSize, 1);
  requireShape(name, tensor, shape);
  return tensor;
}

// Rows are structs whose members all have type T, in the graph's column order.
template <class T, class Row>
std::vector<T> flatten(const Row* rows, std::size_t count) {
  static_assert(std::is_trivially_copyable_v<Row> && sizeof(Row) % sizeof(T) == 0);
  std::vector<T> values(count * sizeof(Row) / sizeof(T));
  if (count) std::memcpy(values.data(), rows, count * sizeof(Row));
  return values;
}

// The event hash of the Python package (reco.events.hashing.hash_contents), for folds without an event number.
inline std::uint64_t hashRows(const Tensor<float>& rows) {
  const auto toBits = [](float value) {
    std::uint32_t raw = 0;
    if (value != 0) std::memcpy(&raw, &value, sizeof raw);
    return std::uint64_t{raw};
  };
  const auto splitmix64 = [](std::uint64_t x) {
    x += 0x9E3779B97F4A7C15ULL;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
    return x ^ x >> 31;
  };
  const auto isFinite = [](float value) { return std::isfinite(value); };
  std::uint64_t sum = 0;
  if (rows.shape.size() != 3) {  // a table's row, or an image
    for (std::uint64_t index = 0; index < rows.values.size(); ++index)
      if (isFinite(rows.values[index])) sum += splitmix64(index << 32 | toBits(rows.values[index]));
    return sum;
  }
  const auto width = rows.shape.back();
  for (auto row = rows.values.begin(); row != rows.values.end(); row += width)
    if (row[0] > 0 && row[0] < 1e9f && std::all_of(row, row + width, isFinite)) sum += splitmix64(toBits(row[1]) << 32 | toBits(row[2]));
  return sum;
}

#ifndef JETWRIGHT_NO_ONNXRUNTIME

// One loaded graph. run() may be called from many threads at once.
class Session {
 public:
  // `digest` identifies the inputs and outputs that model.h was generated for.
  Session(const std::string& path, const char* digest, int threads)
      : session_(env_, std::filesystem::path(path).c_str(), makeOptions(threads)) {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto metadata = session_.GetModelMetadata();
    char* graphDigest = nullptr;
    Ort::ThrowOnError(Ort::GetApi().ModelMetadataLookupCustomMetadataMap(metadata, allocator, "jetwright_interface", &graphDigest));
    const bool isMatch = graphDigest && std::strcmp(graphDigest, digest) == 0;
    if (graphDigest) allocator.Free(graphDigest);
    if (!isMatch)
      throw std::invalid_argument(path + ": its inputs or outputs are not those of this model.h; use the cpp/ of the same run");
  }

  template <std::size_t I, std::size_t O, class... T>
  std::vector<Ort::Value> run(const std::array<const char*, I>& inputNames, const std::array<const char*, O>& outputNames,
                              const Tensor<T>&... inputs) const {
    const std::array<Ort::Value, I> views{{makeView(inputs)...}};
    return session_.Run(runOptions_, inputNames.data(), views.data(), I, outputNames.data(), O);
  }

  template <class T>
  static Tensor<T> copy(Ort::Value& value) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    const T* data = value.GetTensorMutableData<T>();
    return {info.GetShape(), {data, data + info.GetElementCount()}};
  }

 private:
  static Ort::SessionOptions makeOptions(int threads) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(threads);
    options.SetInterOpNumThreads(1);
    return options;
  }

  template <class T>
  Ort::Value makeView(const Tensor<T>& tensor) const {
    using Element = std::conditional_t<std::is_same_v<T, Bool>, bool, T>;
    static Element placeholder{};  // an empty vector has no address, which some releases reject
    auto* values = tensor.values.empty() ? &placeholder : reinterpret_cast<Element*>(const_cast<T*>(tensor.values.data()));
    return Ort::Value::CreateTensor<Element>(memory_, values, tensor.values.size(), tensor.shape.data(), tensor.shape.size());
  }

  Ort::Env env_{ORT_LOGGING_LEVEL_ERROR, "jetwright"};
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  Ort::RunOptions runOptions_;
  mutable Ort::Session session_;  // Run() is thread-safe, though not marked const
};

#endif  // JETWRIGHT_NO_ONNXRUNTIME

}  // namespace jetwright

#endif  // JETWRIGHT_H_
