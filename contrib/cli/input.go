package cli

import (
	"context"
	"io"
	"os"

	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/limit"
	"github.com/davit/davit/contrib/internal/relay"
)

const (
	// stream is the file name that stands for the standard input or output.
	stream    = "-"
	stdinName = "<stdin>"
)

var errStdinTwice = errors.New("- is given twice, but the standard input can be read only once")

// input opens a file, or the standard input, until the session ends. Stopping the command ends a read of it.
func (s *session) input(path string) (io.Reader, error) {
	if path == stream {
		return stoppable{s.ctx, s.cmd.InOrStdin()}, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	s.closers = append(s.closers, func() { _ = f.Close() })
	return stoppable{s.ctx, f}, nil
}

// read returns the contents of a file or of the standard input, and the name for messages.
func (s *session) read(path string) (name string, data []byte, _ error) {
	if name = path; path == stream {
		name = stdinName
	}
	in, err := s.input(path)
	if err != nil {
		return name, nil, err
	}
	data, err = readAll(in, limit.Bytes)
	return name, data, errors.WithMessage(err, name)
}

// stoppable is a reader that gives up when ctx ends.
type stoppable struct {
	ctx context.Context
	in  io.Reader
}

func (r stoppable) Read(p []byte) (n int, err error) {
	// Closing ends a read of most things, but not of a terminal or an inherited pipe.
	if closer, ok := r.in.(io.Closer); !awaitInput(r.ctx, r.in) && ok {
		interrupt, join := relay.New(func() { _ = closer.Close() })
		cancel := context.AfterFunc(r.ctx, interrupt)
		defer func() {
			if !cancel() {
				join()
			}
		}()
	}
	if r.ctx.Err() == nil {
		n, err = r.in.Read(p)
	}
	if r.ctx.Err() != nil {
		return n, context.Cause(r.ctx)
	}
	return n, err
}

// readOnce reports whether path names what can be read only once, as the shell's <(command) does.
func readOnce(path string) bool {
	info, err := os.Stat(path)
	return path == stream || err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

func readFile(path string, most int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	defer func() { _ = f.Close() }()
	data, err := readAll(f, most)
	return data, errors.WithMessage(err, path)
}

func readAll(r io.Reader, most int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, most+1))
	if int64(len(data)) > most {
		return nil, errors.Errorf("it is over the limit of %d MiB", most>>20)
	}
	return data, errors.WithStack(err)
}
