// The part of XLA's typed FFI that jaxshim uses, which every version 0.x has.
//
// It is declared here, not included from jaxlib, so that one binary supports every JAX version. The
// tests compare every offset and constant with the header of the installed jaxlib.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { XLA_VERSION_MAJOR = 0 };
enum { XLA_EXTENSION_METADATA = 1 };
enum { XLA_STAGE_INITIALIZE = 2, XLA_STAGE_EXECUTE = 3 };
enum { XLA_FITS_COMMAND_BUFFER = 1 };
enum { XLA_ITEM_BUFFER = 1 };
enum { XLA_ATTRIBUTE_SCALAR = 3, XLA_ATTRIBUTE_STRING = 4 };
enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_INTERNAL = 13 };
enum {
  XLA_PRED = 1,
  XLA_S8 = 2,
  XLA_S16 = 3,
  XLA_S32 = 4,
  XLA_S64 = 5,
  XLA_U8 = 6,
  XLA_U16 = 7,
  XLA_U32 = 8,
  XLA_U64 = 9,
  XLA_F32 = 11,
  XLA_F64 = 12,
  XLA_C64 = 15,
  XLA_C128 = 18,
};

typedef struct XlaError XlaError;

typedef struct {
  size_t struct_size;
  int type;
  void* next;
} XlaExtension;

// Starts every struct that XLA may extend.
typedef struct {
  size_t struct_size;
  XlaExtension* extensions;
} XlaHeader;

typedef struct {
  XlaHeader header;
  int major_version;
  int minor_version;
} XlaVersion;

typedef struct {
  size_t struct_size;
  XlaVersion version;
  uint32_t traits;
} XlaMetadata;

typedef struct {
  XlaExtension base;
  XlaMetadata* metadata;
} XlaMetadataExtension;

typedef struct {
  XlaHeader header;
  int dtype;
  void* data;
  int64_t rank;
  int64_t* dims;
} XlaBuffer;

typedef struct {
  const char* text;
  size_t length;
} XlaString;

typedef struct {
  int dtype;
  void* value;
} XlaScalar;

typedef struct {
  XlaHeader header;
  int64_t count;
  int* types;
  void** items;
} XlaBuffers;

typedef struct {
  XlaHeader header;
  int64_t count;
  int* types;
  XlaString** names;
  void** items;
} XlaAttributes;

typedef struct {
  XlaHeader header;
  const char* message;
  int code;
} XlaErrorCreate;

typedef struct {
  XlaHeader header;
  XlaError* error;
} XlaErrorDestroy;

typedef struct {
  XlaHeader header;
  void* context;
  void* stream;
} XlaStreamGet;

typedef struct {
  XlaHeader header;
  void* context;
  int32_t device;
} XlaDeviceGet;

typedef struct {
  XlaHeader header;
  void* context;
  size_t size;
  size_t alignment;
  void* data;
} XlaAllocate;

typedef struct {
  XlaHeader header;
  void* context;
  size_t size;
  void* data;
} XlaFree;

typedef struct {
  XlaHeader header;
  void* context;
  void (*task)(void* data);
  void* data;
} XlaSchedule;

typedef struct {
  XlaHeader header;
  void* context;
  int64_t* count;
} XlaThreadCount;

typedef struct {
  XlaHeader header;
  XlaVersion version;
  const void* internal;
  XlaError* (*create_error)(XlaErrorCreate*);
  void* unused_after_create_error[1];
  void (*destroy_error)(XlaErrorDestroy*);
  void* unused_after_destroy_error[1];
  XlaError* (*get_stream)(XlaStreamGet*);
  void* unused_after_get_stream[4];
  XlaError* (*allocate)(XlaAllocate*);
  XlaError* (*release)(XlaFree*);
  XlaError* (*schedule)(XlaSchedule*);
  XlaError* (*count_threads)(XlaThreadCount*);
  void* unused_after_count_threads[4];
  XlaError* (*get_device)(XlaDeviceGet*);
} XlaApi;

typedef struct {
  XlaHeader header;
  const XlaApi* api;
  void* context;
  int stage;
  XlaBuffers operands;
  XlaBuffers results;
  XlaAttributes attributes;
} XlaFrame;
