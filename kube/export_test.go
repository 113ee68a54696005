package kube

import "time"

// SetPatience replaces the limit on first contact.
func (c *Cluster) SetPatience(d time.Duration) { c.cache.patience = d }
