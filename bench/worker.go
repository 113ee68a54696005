package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

const (
	// jobVariable holds a job in the environment of a process that is to be a worker.
	jobVariable = "DAVIT_BENCH_JOB"
	releaseName = "bench"
	// patience replaces each tool's own timeout, which a large release on a slow machine could reach.
	patience = 30 * time.Minute
)

// job is one step of one tool. It gets a process of its own, so that it inherits no connection, cache or heap.
type job struct {
	cell
	Kubeconfig, CacheDir, Namespace string
	Manifest, CRDs                  string // files; CRDs is for Helm, which takes them apart from the rest
	CPUProfile, MemProfile          string
	Trace                           bool
}

// message is a line of a worker's output.
type message struct {
	Waiting  bool // the tool has had its first look at the Deployments
	Returned time.Time
	Figures  figures
	Error    string
}

// call is what a tool is given when the clock starts.
type call struct {
	job
	config     *rest.Config
	yaml, crds []byte
}

var tools = map[tool]func(context.Context, call) error{
	toolDavit: runDavit, toolHelm: runHelm, toolFlux: runFlux, toolFloor: runFloor,
}

// workIfAsked does not return in a worker.
func workIfAsked() {
	encoded, ok := os.LookupEnv(jobVariable)
	if !ok {
		return
	}
	klog.SetLogger(klog.Logger{})
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	out := json.NewEncoder(os.Stdout)
	last, err := work(encoded, func() { _ = out.Encode(message{Waiting: true}) })
	if err != nil {
		last.Error = err.Error()
	}
	if out.Encode(last) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func work(encoded string, waiting func()) (last message, err error) {
	c, err := prepare(encoded)
	if err != nil {
		return last, err
	}
	waiting = sync.OnceFunc(waiting)
	m := &meter{latency: c.Latency, answered: func(path string) {
		if c.Step == stepReady && strings.Contains(path, "/deployments") {
			waiting()
		}
	}}
	c.config.Wrap(m.wrap)
	stopProfiles, err := startProfiles(c.job)
	if err != nil {
		return last, err
	}

	cpu := ownCPU()
	m.began = time.Now()
	err = tools[c.Tool](context.Background(), c)
	last.Returned = time.Now()

	last.Figures = figures{Seconds: last.Returned.Sub(m.began).Seconds(), CPU: ownCPU() - cpu, Peak: peakMemory(), Mapped: mappedMemory()}
	m.sum(&last.Figures)
	if c.Trace {
		fmt.Fprintf(os.Stderr, "%s%9.1f returned\n", m.trace(), last.Figures.Seconds*1000)
	}
	if stopErr := stopProfiles(); err == nil {
		err = stopErr
	}
	return last, err
}

func prepare(encoded string) (c call, err error) {
	if err = json.Unmarshal([]byte(encoded), &c.job); err != nil {
		return c, err
	}
	if c.yaml, err = os.ReadFile(c.Manifest); err != nil {
		return c, err
	}
	if c.crds, err = os.ReadFile(c.CRDs); err != nil {
		return c, err
	}
	c.config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	return c, err
}

func startProfiles(j job) (stop func() error, err error) {
	var cpu *os.File
	if j.MemProfile != "" {
		runtime.MemProfileRate = 16 << 10
	}
	if j.CPUProfile != "" {
		if cpu, err = os.Create(j.CPUProfile); err != nil {
			return nil, err
		}
		if err := pprof.StartCPUProfile(cpu); err != nil {
			return nil, err
		}
	}
	return func() error {
		if cpu != nil {
			pprof.StopCPUProfile()
			if err := cpu.Close(); err != nil {
				return err
			}
		}
		if j.MemProfile == "" {
			return nil
		}
		runtime.GC() // the profile is as of the last collection
		var b strings.Builder
		if err := pprof.Lookup("allocs").WriteTo(&b, 0); err != nil {
			return err
		}
		return os.WriteFile(j.MemProfile, []byte(b.String()), 0o600)
	}, nil
}

// spawn runs j in a fresh process. It calls waiting, and lets it finish, when the tool has begun to wait.
func spawn(ctx context.Context, j job, log io.Writer, waiting func() error) (message, error) {
	self, err := os.Executable()
	if err != nil {
		return message{}, err
	}
	encoded, err := json.Marshal(j)
	if err != nil {
		return message{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, self)
	// The user's settings could change Helm's defaults, or point it at another cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "HELM_") || strings.HasPrefix(v, "KUBE")
	})
	cmd.Env = append(cmd.Env, jobVariable+"="+string(encoded))
	cmd.Stderr = log
	out, err := cmd.StdoutPipe()
	if err != nil {
		return message{}, err
	}
	before := serverCPU()
	if err := cmd.Start(); err != nil {
		return message{}, err
	}
	last, err := listen(out, waiting)
	last.Figures.ServerCPU = serverCPU() - before
	cancel()
	_ = cmd.Wait() // its last message, or the lack of one, has said how it went
	return last, err
}

func listen(out io.Reader, waiting func() error) (message, error) {
	for lines := json.NewDecoder(out); ; {
		var m message
		if err := lines.Decode(&m); err != nil {
			return m, errors.Wrap(err, "the worker ended without a result")
		}
		if m.Error != "" {
			return m, errors.New(m.Error)
		}
		if !m.Waiting {
			return m, nil
		}
		if err := waiting(); err != nil {
			return m, err
		}
	}
}
