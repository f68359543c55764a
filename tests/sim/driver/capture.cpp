// Stream capture, and the calls that invalidate it.
#include "driver/state.h"

namespace gpusim {
namespace {

bool blocks_legacy_stream(const Capture& capture, CUcontext context) {
  return capture.origin->context == context && !(capture.origin->flags & CU_STREAM_NON_BLOCKING);
}

template <class Predicate>
CUresult invalidate_all(CUresult status, Predicate affected) {
  CUresult result = CUDA_SUCCESS;
  for (auto& [id, capture] : state().captures) {
    if (affected(capture)) result = invalidate(capture, status);
  }
  return result;
}

// On the legacy stream the question itself fails during a blocking capture, but does no harm.
CUresult capture_info(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph) {
  TRY(find_stream(stream));
  for (const auto& [other_id, other] : state().captures) {
    if (stream == &stream->context->legacy_stream && blocks_legacy_stream(other, stream->context)) {
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
  }
  const Capture* capture = capture_of(stream);
  if (!capture) return put(status, CU_STREAM_CAPTURE_STATUS_NONE);
  put(id, stream->capture);
  put(graph, capture->graph);
  return put(status, capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

CUresult begin_capture(CUstream stream, CUgraph into, CUstreamCaptureMode mode) {
  TRY(find_stream(stream));
  TRY(check_context(stream->context));
  if (stream == &stream->context->legacy_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = ++state().last_id;
  state().captures[stream->capture] = {stream, into ? into : create_graph(), mode, &this_thread(),
                                       false};
  return CUDA_SUCCESS;
}

}  // namespace

Capture* capture_of(CUstream stream) {
  const auto found = state().captures.find(stream->capture);
  return found == state().captures.end() ? nullptr : &found->second;
}

CUresult invalidate(Capture& capture, CUresult status) {
  capture.invalidated = true;
  return status;
}

CUresult check_unsafe_call() {
  const Thread& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  return invalidate_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    if (capture.thread == &thread) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

CUresult check_legacy_use(CUcontext context) {
  return invalidate_all(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                        [&](const Capture& c) { return blocks_legacy_stream(c, context); });
}

CUresult check_no_capture(CUcontext context) {
  return invalidate_all(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        [&](const Capture& c) { return c.origin->context == context; });
}

ENTRY(cuThreadExchangeStreamCaptureMode, 10010, kInit, CUstreamCaptureMode* mode) {
  if (!mode) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, this_thread().capture_mode);
  return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamBeginCapture_v2, 10010, ptsz, kInit, CUstream stream,
             CUstreamCaptureMode mode) {
  return begin_capture(stream, nullptr, mode);
}

STREAM_ENTRY(cuStreamBeginCaptureToGraph, 12030, ptsz, kInit, CUstream stream, CUgraph graph,
             const CUgraphNode*, const CUgraphEdgeData*, size_t, CUstreamCaptureMode mode) {
  return graph ? begin_capture(stream, graph, mode) : CUDA_ERROR_INVALID_VALUE;
}

// The nodes are made anew. That they match the old ones is not checked.
STREAM_ENTRY(cuStreamBeginRecaptureToGraph, 13030, ptsz, kInit, CUstream stream,
             CUstreamCaptureMode mode, CUgraph graph, void*, void*) {
  TRY(empty_graph(graph));
  return begin_capture(stream, graph, mode);
}

STREAM_ENTRY(cuStreamBeginCapture, 10000, ptsz, kInit, CUstream stream) {
  return do_cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

STREAM_ENTRY(cuStreamEndCapture, 10000, ptsz, kInit, CUstream stream, CUgraph* graph) {
  TRY(find_stream(stream));
  Capture* open = capture_of(stream);
  if (!open) return CUDA_ERROR_ILLEGAL_STATE;
  if (open->origin != stream) return invalidate(*open, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (open->mode != CU_STREAM_CAPTURE_MODE_RELAXED && open->thread != &this_thread()) {
    return invalidate(*open, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  const Capture capture = state().captures.extract(stream->capture).mapped();
  if (!capture.invalidated) return put(graph, capture.graph);
  destroy_graph(capture.graph);
  put(graph, nullptr);
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

STREAM_ENTRY(cuStreamIsCapturing, 10000, ptsz, kInit, CUstream stream,
             CUstreamCaptureStatus* status) {
  return capture_info(stream, status, nullptr, nullptr);
}

STREAM_ENTRY(cuStreamGetCaptureInfo, 10010, ptsz, kInit, CUstream stream,
             CUstreamCaptureStatus* status, cuuint64_t* id) {
  return capture_info(stream, status, id, nullptr);
}

STREAM_ENTRY(cuStreamGetCaptureInfo_v2, 11030, ptsz, kInit, CUstream stream,
             CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
             const CUgraphNode** dependencies, size_t* count) {
  put(dependencies, nullptr);
  put(count, 0);
  return capture_info(stream, status, id, graph);
}

STREAM_ENTRY(cuStreamGetCaptureInfo_v3, 12030, ptsz, kInit, CUstream stream,
             CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
             const CUgraphNode** dependencies, const CUgraphEdgeData** edges, size_t* count) {
  put(edges, nullptr);
  return do_cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count);
}

}  // namespace gpusim
