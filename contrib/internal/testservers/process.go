package testservers

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/pkg/errors"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = 3 * time.Minute
	// startAttempts allows for another process taking a port between its choice and its use.
	startAttempts = 3
)

var errExited = errors.New("the server exited")

type process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// launch starts cmd and waits until ready succeeds. On failure the process is gone and the error holds its log.
func launch(ctx context.Context, cmd *exec.Cmd, ready func(context.Context) error) (*process, error) {
	log, err := os.Create(filepath.Join(cmd.Dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	if err := p.await(ctx, ready); err != nil {
		p.stop(os.Kill)
		text, _ := os.ReadFile(log.Name())
		return nil, errors.Wrapf(err, "its log ends with:\n%s\n", text[max(0, len(text)-4000):])
	}
	return p, nil
}

func (p *process) await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, 20*time.Second)
		err := ready(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return errExited
		case <-ctx.Done():
			return errors.Wrapf(ctx.Err(), "not ready (%v)", err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// stop signals the process and waits for its end. It may be repeated, and p may be nil.
func (p *process) stop(signal os.Signal) {
	if p != nil {
		_ = p.cmd.Process.Signal(signal)
		<-p.done
	}
}

// onFreePorts calls start with n free ports, and again with others if the server exits.
func onFreePorts(n int, start func(ports []string) error) (err error) {
	for range startAttempts {
		var ports []string
		if ports, err = freePorts(n); err != nil {
			return err
		}
		if err = start(ports); !errors.Is(err, errExited) {
			return err
		}
	}
	return err
}

func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }() // held until all are chosen, so that they differ
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
