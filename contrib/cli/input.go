package cli

import (
	"context"
	"io"
	"os"

	"github.com/pkg/errors"
)

const (
	// stream is the file name that stands for the standard input or output.
	stream    = "-"
	stdinName = "<stdin>"
	// maxInputBytes is the limit of package manifest, which here bounds what is read before it gets to check.
	maxInputBytes = 128 << 20
)

// read returns the contents of a file or of the standard input, and the name for messages.
func (s *session) read(path string) (name string, data []byte, err error) {
	if path == stream {
		data, err = s.readStdin()
		return stdinName, data, errors.WithMessage(err, stdinName)
	}
	data, err = readFile(path, maxInputBytes)
	return path, data, err
}

// readStdin gives up when the command is stopped. No read can be interrupted, so that one is left to end by itself.
func (s *session) readStdin() ([]byte, error) {
	var data []byte
	in, done := s.cmd.InOrStdin(), make(chan error, 1)
	go func() {
		var err error
		data, err = readAll(in, maxInputBytes)
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-s.ctx.Done():
		return nil, context.Cause(s.ctx)
	}
}

func readFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	defer func() { _ = f.Close() }()
	data, err := readAll(f, limit)
	return data, errors.WithMessage(err, path)
}

func readAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, errors.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	return data, errors.WithStack(err)
}
