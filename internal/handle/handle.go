// Package handle lets the verbs reach the engine in a davit.Client, whose API does not show it.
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
