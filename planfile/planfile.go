// Package planfile keeps a plan between its review and the run that carries it out.
//
// The Plan methods of packages upgrade and stack make one, and their ApplyPlan methods take it. Like a release's records,
// it holds the objects and values in full, Secrets included.
package planfile

import (
	"context"
	stderrors "errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/saved"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// Plan is a saved plan. It does not change, and is safe for concurrent use.
type Plan struct{ sealed }

// sealed gives the embedded field a name that is not exported.
type sealed = saved.Handle

func (p *Plan) header() saved.Header {
	if p == nil {
		return saved.Header{}
	}
	file, _ := saved.Unwrap(&p.sealed) // a zero plan has an empty one
	return file.Header
}

// Key names the release, or the stack, that the plan is for.
func (p *Plan) Key() release.Key { return p.header().Key() }

// IsStack reports whether the plan is that of a stack.
func (p *Plan) IsStack() bool { return p.header().Of == record.KindStack }

// String says what the plan is for, on which cluster, and when it was made.
func (p *Plan) String() string {
	h := p.header()
	return fmt.Sprintf("the plan of %s for %s %s on %s", h.Created.Format("2006-01-02 15:04:05 MST"), h.Of, h.Key(), h.Cluster)
}

// WriteFile writes the plan to a file that only its owner may read. A file of that name is replaced, once the new one is whole.
// The cipher is as for Write.
func (p *Plan) WriteFile(ctx context.Context, path string, cipher storage.Cipher) (err error) {
	defer func() { err = errors.WithMessagef(err, "writing the plan to %s", path) }()
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errs.Invalid("it is not a regular file")
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".davit-plan-*")
	if err != nil {
		return err
	}
	if err = stderrors.Join(p.Write(ctx, temp, cipher), temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the first failure says more
	}
	return err
}

// ReadFile is Read for the file of that name.
func ReadFile(ctx context.Context, path string, cipher storage.Cipher) (_ *Plan, err error) {
	defer func() { err = errors.WithMessagef(err, "reading the plan in %s", path) }()
	if info, err := os.Stat(path); err == nil && info.Size() > maxFile {
		return nil, errTooLarge()
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(ctx, f, cipher)
}
