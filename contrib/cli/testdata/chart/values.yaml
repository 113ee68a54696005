greeting: hello
password: none
