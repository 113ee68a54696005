package object

import (
	"context"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// RenderAgain returns the rendering that had these contents. Unlike RenderStored, it leaves out and converts nothing.
func (r Renderer) RenderAgain(ctx context.Context, c record.Contents, info manifest.Info) (*Rendering, error) {
	rel, err := c.Open(release.Summary{})
	if err != nil {
		return nil, errs.New(release.ErrDamaged, "the saved objects cannot be decoded") // the cause could quote a Secret
	}
	out, err := r.Render(ctx, &manifest.Bundle{Info: info, Stages: rel.Stages, Hooks: rel.Hooks, Tests: rel.Tests, Notes: rel.Notes, Generated: rel.Generated}, nil)
	if err != nil {
		return nil, err
	}
	out.Values, out.ValueTypes = c.Values, c.ValueTypes
	out.Digest = out.digest()
	return out, nil
}
