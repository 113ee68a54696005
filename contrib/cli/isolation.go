package cli

import (
	"time"

	"github.com/pkg/errors"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/contrib/isolate"
)

// leastRenderMemory is about what the program needs to start. Less is a number that lacks its unit.
const leastRenderMemory = 64 << 20

// limitFlags bound the child process that renders a chart or evaluates CUE.
type limitFlags struct {
	memory resource.QuantityValue
	cpu    time.Duration
}

func (f *limitFlags) addLimitFlags(set *pflag.FlagSet) {
	f.memory.Quantity = *resource.NewQuantity(isolate.DefaultMemory, resource.BinarySI)
	set.Var(&f.memory, "render-memory", "the `memory` that a chart or CUE may take; 0 renders without a child process, and without bounds")
	set.DurationVar(&f.cpu, "render-cpu", isolate.DefaultCPU, "the processor `time` that a chart or CUE may take")
}

func (f *limitFlags) checkLimits() error {
	switch bytes := f.memory.Value(); {
	case bytes != 0 && bytes < leastRenderMemory:
		return errors.Errorf("--render-memory is %s: give at least %dMi, or 0", &f.memory, leastRenderMemory>>20)
	case f.cpu <= 0:
		return errors.Errorf("--render-cpu is %s: it must be positive", f.cpu)
	}
	return nil
}

// isolation returns the option that with makes of the limits, or none.
func isolation[O any](f *limitFlags, with func(isolate.Limits) O) []O {
	if f.memory.IsZero() {
		return nil
	}
	return []O{with(isolate.Limits{Memory: f.memory.Value(), CPU: f.cpu})}
}
