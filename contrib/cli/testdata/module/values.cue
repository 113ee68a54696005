package main

values: {}
