package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// What is read from /proc is zero where there is no such folder.

// procField returns the value on the first line of a file that starts with name and a colon.
func procField(path, name string) string {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procBytes(path, name string) float64 {
	kb, _ := strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64)
	return kb * 1024
}

// peakMemory does not use getrusage, whose figure a process inherits from its parent.
func peakMemory() float64 { return procBytes("/proc/self/status", "VmHWM") }

func mappedMemory() float64 { return procBytes("/proc/self/status", "RssFile") }

func ownCPU() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// serverCPU returns the seconds used so far by the API server and etcd that this process started.
func serverCPU() float64 {
	const parent, userTime, systemTime, ticksPerSecond = 3, 13, 14, 100
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	var ticks float64
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f := strings.Fields(string(data))
		if len(f) > systemTime && (f[1] == "(etcd)" || f[1] == "(kube-apiserver)") && f[parent] == strconv.Itoa(os.Getpid()) {
			user, _ := strconv.ParseFloat(f[userTime], 64)
			system, _ := strconv.ParseFloat(f[systemTime], 64)
			ticks += user + system
		}
	}
	return ticks / ticksPerSecond
}

func describeMachine() string {
	return fmt.Sprintf("%d cores (%s), %.0f GiB, %s/%s, %s", runtime.NumCPU(), procField("/proc/cpuinfo", "model name"),
		procBytes("/proc/meminfo", "MemTotal")/(1<<30), runtime.GOOS, runtime.GOARCH, runtime.Version())
}
