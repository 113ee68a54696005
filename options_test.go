package davit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/release"
)

func TestZeroAdoptionIsTheDefault(t *testing.T) {
	settings := opt.With(opt.Defaults(), davit.WithAdoption(release.AdoptAll), davit.WithAdoption(""))
	assert.Equal(t, release.AdoptNone, settings.Adoption)
}

func TestBadArgumentsAreRefusedWithoutARequest(t *testing.T) {
	cfg := &rest.Config{Host: "https://127.0.0.1:0"}
	client, err := davit.New(cfg, davit.WithConcurrency(0))
	require.ErrorIs(t, err, release.ErrInvalid)
	assert.Nil(t, client)

	client, err = davit.New(cfg)
	require.NoError(t, err)
	require.ErrorIs(t, client.CopyTo(t.Context(), release.Key{Namespace: "shop", Name: "web"}, nil), release.ErrInvalid)
}
