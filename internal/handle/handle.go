// Package handle lets the verbs reach what the API does not show: the engine in a davit.Client, and a backup's mode.
package handle

import "github.com/davit/davit/internal/engine"

// Handle is embedded in davit.Client. It must export no field or method, since the client would gain it.
type Handle struct{ engine *engine.Engine }

// New returns a handle on e.
func New(e *engine.Engine) Handle { return Handle{engine: e} }

func (h Handle) open() *engine.Engine { return h.engine }

// Engine returns the engine of a client. That of a nil or zero one refuses every call.
func Engine[C any, P interface {
	*C
	open() *engine.Engine
}](client P) *engine.Engine {
	if client == nil || client.open() == nil {
		return engine.Missing()
	}
	return client.open()
}

// Backup is embedded in backup.Backup, under the same rule as Handle.
type Backup struct{ copies bool }

// NewBackup returns the handle of a backup whose saves copy volumes, or do not.
func NewBackup(copies bool) Backup { return Backup{copies: copies} }

func (h Backup) copiesVolumes() bool { return h.copies }

// CopiesVolumes reports whether a backup's own options ask for the files in claims.
func CopiesVolumes(b interface{ copiesVolumes() bool }) bool { return b.copiesVolumes() }
