// Package drivertest holds only tests: davit's guarantees on each storage driver, plain and encrypted.
package drivertest
