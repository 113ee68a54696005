// Package handle lets the verbs reach the engine in a davit.Client, whose API does not show it.
package handle

import "github.com/davit/davit/internal/engine"

// Handle is embedded in davit.Client. It must export no field or method, since the client would gain it.
type Handle struct{ engine *engine.Engine }

// New returns a handle on e.
func New(e *engine.Engine) Handle { return Handle{engine: e} }

func (h Handle) open() *engine.Engine { return h.engine }

// Engine returns the engine of a client.
func Engine(client interface{ open() *engine.Engine }) *engine.Engine { return client.open() }
