// The headers that the kernel of a fused region needs. fusion/gpu generates that kernel.
#pragma once

#include "jaxshim/gpu/device/region/functions.cuh"
#include "jaxshim/gpu/device/region/matrices.cuh"
#include "jaxshim/gpu/device/region/orthogonal.cuh"
#include "jaxshim/gpu/device/region/structured.cuh"
#include "jaxshim/gpu/device/region/tile.cuh"
