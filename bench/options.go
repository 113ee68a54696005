package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"
)

// A part is one kind of measurement.
type part string

const (
	partWorkload  part = "workload"
	partReadiness part = "readiness"
	partCrowd     part = "crowd"
	partManifests part = "manifests"
	partProgram   part = "program"
	partAll       part = "all"
)

type options struct {
	parts                  []part
	tools                  []tool
	steps                  []step
	sizes                  []int
	latencies              []time.Duration
	runs, others           int
	manifests, newer       string
	in                     []string
	out, chart             string
	cpuProfile, memProfile string
	trace                  bool
}

func parseOptions(args []string, log io.Writer) (options, error) {
	o := options{
		tools: allTools, steps: append(slices.Clone(workloadSteps), stepUpgrade),
		sizes: []int{100, targetSize, largeSize}, latencies: []time.Duration{0, far},
	}
	every := []part{partWorkload, partReadiness, partCrowd, partManifests, partProgram}
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(log)
	f.Func("parts", "`list` of workload, readiness, crowd, manifests, program, or all (default: what the other flags speak of, else all)",
		list(&o.parts, oneOf(append(every, partAll))))
	f.Func("tools", "`list` of davit, helm, flux, floor (default all)", list(&o.tools, oneOf(o.tools)))
	f.Func("steps", "`list` of install, unchanged, one-percent, all-changed, upgrade (to -newer), rollback, uninstall (default all)",
		list(&o.steps, oneOf(o.steps)))
	f.Func("sizes", "`list` of object counts; above 1000 only davit and the floor run (default 100,1000,10000)", list(&o.sizes, strconv.Atoi))
	f.Func("latencies", "`list` of delays added to each request (default 0,20ms)", list(&o.latencies, time.ParseDuration))
	f.IntVar(&o.runs, "runs", 1, "how many runs to take the median of")
	f.IntVar(&o.others, "others", largeSize, "how many objects crowd the namespace")
	f.StringVar(&o.manifests, "manifests", "", "`folder` of real manifests")
	f.StringVar(&o.newer, "newer", "", "`folder` with a newer version of -manifests")
	f.Func("in", "`list` of saved results to start from; later ones, and new measurements, replace the same cells",
		list(&o.in, func(s string) (string, error) { return s, nil }))
	f.StringVar(&o.out, "out", "", "`file` to save the results in, after every step (default: a temporary one)")
	f.StringVar(&o.chart, "chart", "", "`file` to draw an SVG chart in")
	f.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of each of davit's steps to `prefix`-STEP.pprof")
	f.StringVar(&o.memProfile, "memprofile", "", "write an allocation profile of each of davit's steps to `prefix`-STEP.pprof")
	f.BoolVar(&o.trace, "trace", false, "print each request's start, duration, method and path")
	if err := f.Parse(args); err != nil {
		return o, err
	}
	if o.parts == nil {
		o.parts = impliedParts(f)
	}
	if slices.Contains(o.parts, partAll) {
		o.parts = slices.DeleteFunc(every, func(p part) bool { return p == partManifests && o.manifests == "" })
	}
	if o.out == "" {
		o.out = filepath.Join(os.TempDir(), fmt.Sprintf("davit-bench-%s.json", time.Now().Format("20060102-150405")))
	}
	switch {
	case f.NArg() > 0:
		return o, errors.Errorf("unexpected argument %q", f.Arg(0))
	case o.runs < 1 || o.others < 1 || slices.Min(o.sizes) < 1 || slices.Min(o.latencies) < 0:
		return o, errors.New("-runs, -others and -sizes must be positive, and -latencies not negative")
	case o.manifests == "" && (o.newer != "" || slices.Contains(o.parts, partManifests)):
		return o, errors.New("-manifests must name a folder")
	case o.cpuProfile != "" && o.cpuProfile == o.memProfile:
		return o, errors.New("-cpuprofile and -memprofile must differ")
	}
	// A mistyped folder should not come to light at the end of a long run.
	for _, dir := range []string{o.manifests, o.newer} {
		if dir != "" {
			if _, err := readFolder(dir); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}

// impliedParts returns the parts that the given flags speak of. With -in alone there is nothing to measure.
func impliedParts(f *flag.FlagSet) (parts []part) {
	given := map[string]bool{}
	f.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, p := range map[string]part{"sizes": partWorkload, "manifests": partManifests, "others": partCrowd} {
		if given[name] {
			parts = append(parts, p)
		}
	}
	if parts == nil && (!given["in"] || given["tools"] || given["steps"] || given["latencies"] || given["runs"]) {
		return []part{partAll}
	}
	return parts
}

func list[T any](to *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*to = nil
		for item := range strings.SplitSeq(text, ",") {
			v, err := parse(item)
			if err != nil {
				return err
			}
			*to = append(*to, v)
		}
		return nil
	}
}

func oneOf[T ~string](known []T) func(string) (T, error) {
	return func(s string) (T, error) {
		if !slices.Contains(known, T(s)) {
			return "", errors.Errorf("%q is not one of %v", s, known)
		}
		return T(s), nil
	}
}
