"""What `pinfold doctor` and `pinfold status` find out about a project. Nothing here changes it.

`examination` runs the checks: `set_up`, then the gates `confinement`, `credentials` and `hosts`.
"""
