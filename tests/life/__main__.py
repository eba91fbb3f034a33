from tests.life.long_form import main

main()
