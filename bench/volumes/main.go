// Command volumes measures the backup of a volume beside restic and a bare kubectl exec tar, on the same files in one run.
// It needs Linux, a cluster in KUBECONFIG whose containers really run, and kubectl, restic and tar on PATH:
//
//	go run ./bench/volumes -image busybox:1.37                                         # 1 GiB, with 50,000 small files
//	go run ./bench/volumes -image busybox:1.37 -mib 10240 -small 500000 -peers=false   # ten times that
//
// restic reads a copy of the files in a local folder, and so has no cluster to go through. Each step is a process, timed
// from its start to its end, so davit's times include its helper pod. Both restores verify what they read, and davit's
// reads everything once more before it writes. The files that davit restores are compared with those that it saved.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pkg/errors"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if args := os.Args[1:]; len(args) == 6 && args[0] == "work" {
		err = work(ctx, args[1], args[2], args[3], args[4], args[5])
	} else {
		err = measure(ctx)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "volumes:", err)
		os.Exit(1)
	}
}

// bench stops at its first failure: from then on its methods do nothing.
type bench struct {
	ctx                      context.Context
	folder, namespace, image string
	err                      error
}

// sample is what one process cost.
type sample struct {
	time   time.Duration
	memory int64
	output string
}

func (b *bench) run(stdin io.Reader, stdout io.Writer, command ...string) (s sample) {
	if b.err != nil {
		return s
	}
	var output, complaints bytes.Buffer
	cmd := exec.CommandContext(b.ctx, command[0], command[1:]...)
	if cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &complaints; stdout == nil {
		cmd.Stdout = &output
	}
	cmd.Env = append(os.Environ(), "GOGC=", "GOMEMLIMIT=", "RESTIC_PASSWORD=bench", "RESTIC_REPOSITORY="+b.path("restic"), "RESTIC_CACHE_DIR="+b.path("cache"))
	began := time.Now()
	if b.err = errors.Wrapf(cmd.Run(), "%.80s", strings.Join(command, " ")); b.err != nil {
		b.err = fmt.Errorf("%w: %s", b.err, &complaints)
		return s
	}
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok { // in KiB on Linux, and no less than this process has
		s.memory = usage.Maxrss << 10
	}
	s.time, s.output = time.Since(began), strings.TrimSpace(output.String())
	return s
}

func (b *bench) path(name string) string { return filepath.Join(b.folder, name) }

func (b *bench) kubectl(stdin io.Reader, stdout io.Writer, args ...string) sample {
	return b.run(stdin, stdout, append([]string{"kubectl", "--namespace", b.namespace}, args...)...)
}

func (b *bench) davit(verb, name string) sample {
	self, _ := os.Executable() // running it says what is wrong
	return b.run(nil, nil, self, "work", verb, name, b.namespace, b.path("davit"), b.image)
}

func (b *bench) startPod() {
	b.kubectl(strings.NewReader(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"terminationGracePeriodSeconds": 1,
		"containers": [{"name": "app", "image": %q, "command": ["sleep", "86400"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
		"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}}`, b.image)), nil, "create", "-f", "-")
	b.kubectl(nil, nil, "wait", "pod/app", "--for=condition=Ready", "--timeout=5m")
}

func (b *bench) checksum() string {
	return b.kubectl(nil, nil, "exec", "app", "--", "sh", "-ec", "cd /data; find . -type f -exec md5sum {} + | sort | md5sum").output
}

// unpack gives a version of the files to a command's input.
func (b *bench) unpack(d dataset, version uint64, command ...string) {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(d.write(w, version)) }()
	b.run(r, nil, command...)
}

func (b *bench) stored(name string) (size int64) {
	_ = filepath.Walk(b.path(name), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

func (b *bench) row(step, tool string, s sample, stored string) {
	heap := ""
	if peak, err := strconv.ParseInt(s.output, 10, 64); err == nil && tool == "davit" {
		heap = megabytes(peak)
	}
	if b.err == nil {
		fmt.Printf("| %s | %s | %.1f s | %s | %s | %s |\n", step, tool, s.time.Seconds(), stored, megabytes(s.memory), heap)
	}
}

func megabytes(n int64) string { return fmt.Sprintf("%.0f MB", float64(n)/1e6) }

func measure(ctx context.Context) (err error) {
	mib, small := flag.Int64("mib", 1024, "the size of the files"), flag.Int("small", 50_000, "how many small files make up a quarter of that")
	image, peers := flag.String("image", "busybox:1.37", "a busybox image"), flag.Bool("peers", true, "measure restic and kubectl too")
	flag.Parse()
	d := dataset{size: *mib << 20, small: *small}
	if d.small < 1 || d.size/4 < int64(d.small) {
		return errors.New("there must be at least one small file, and four bytes for each")
	}
	b := &bench{ctx: ctx, image: *image, namespace: fmt.Sprint("davit-bench-", time.Now().Unix())}
	if b.folder, err = os.MkdirTemp("", "davit-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.folder)
	b.kubectl(nil, nil, "create", "namespace", b.namespace)
	defer (&bench{ctx: context.WithoutCancel(ctx), namespace: b.namespace}).kubectl(nil, nil, "delete", "namespace", b.namespace, "--wait=false")
	b.kubectl(nil, nil, "wait", "serviceaccount/default", "--for=create")
	b.kubectl(strings.NewReader(fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "%dMi"}}}}`, 2**mib)), nil, "create", "-f", "-")
	b.startPod()
	archive, err := os.Create(b.path("tar"))
	if err != nil {
		return err
	}
	defer archive.Close()
	if *peers {
		b.run(nil, nil, "mkdir", b.path("files"))
		b.run(nil, nil, "restic", "init")
	}

	fmt.Print("| Step | Tool | Time | Stored | Peak RSS | Peak heap |\n|---|---|---|---|---|---|\n")
	first := map[string]int64{}
	growth := func(tool string) string {
		if now := b.stored(tool); first[tool] > 0 {
			return fmt.Sprintf("+%.1f%%", 100*float64(now-first[tool])/float64(first[tool]))
		}
		first[tool] = b.stored(tool)
		return megabytes(first[tool])
	}
	for i, step := range []string{"Save", "Save after 1% has changed"} {
		b.unpack(d, uint64(i+1), "kubectl", "--namespace", b.namespace, "exec", "-i", "app", "--", "tar", "-xf", "-", "-C", "/data")
		b.row(step, "davit", b.davit("save", fmt.Sprint("v", i+1)), growth("davit"))
		if !*peers {
			continue
		}
		b.unpack(d, uint64(i+1), "tar", "-xf", "-", "-C", b.path("files"))
		b.run(nil, nil, "sync")
		b.row(step, "restic", b.run(nil, nil, "restic", "backup", b.path("files")), growth("restic"))
		if i == 0 {
			b.row(step, "kubectl exec tar", b.kubectl(nil, archive, "exec", "app", "--", "tar", "-cf", "-", "-C", "/data", "."), growth("tar"))
			b.run(nil, nil, "sync")
		}
	}

	saved := b.checksum()
	if *peers {
		b.kubectl(nil, nil, "exec", "app", "--", "rm", "-r", "/data/small", "/data/large")
		if _, err := archive.Seek(0, io.SeekStart); err != nil {
			return err
		}
		b.row("Restore", "kubectl exec tar", b.kubectl(archive, nil, "exec", "-i", "app", "--", "tar", "-xf", "-", "-C", "/data"), "")
		b.row("Restore", "restic", b.run(nil, nil, "restic", "restore", "latest", "--target", b.path("restored")), "")
	}
	b.kubectl(nil, nil, "exec", "app", "--", "rm", "-r", "/data/small", "/data/large") // the node may be slow to free them
	b.kubectl(nil, nil, "delete", "pod/app", "pvc/data")
	b.row("Restore", "davit", b.davit("restore", "v2"), "")
	if b.startPod(); b.checksum() != saved && b.err == nil {
		return errors.New("davit has restored other files than it saved")
	}
	return b.err
}
